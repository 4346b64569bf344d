package tests

import (
	"fmt"
	"testing"

	"wasmweir"
)

type tableCustomer struct {
	Tier int `json:"tier"`
}

func formatLookup(table string, key any) string {
	row, isFound, err := wasmweir.Table[tableCustomer](table).Get(key)
	return fmt.Sprintf("%d %t %v", row.Tier, isFound, err)
}

func TestIntegerAndStringKeysFindTheSameRow(t *testing.T) {
	wasmweir.SetTableRows("customers", map[int]tableCustomer{0: {Tier: 2}})
	for _, key := range []any{0, uint8(0), "0", wasmweir.Number{}} {
		assertEqual(t, formatLookup("customers", key), "2 true <nil>")
	}
	assertEqual(t, formatLookup("customers", "00"), "0 false <nil>")
}

func TestTableErrorsNameTheCauseWithoutTheData(t *testing.T) {
	wasmweir.SetTableRows("customers", map[string]any{"a": map[string]string{"tier": "secret"}})
	for _, key := range []any{nil, true, 1.5} {
		assertEqual(t, formatLookup("customers", key), "0 false a table key must be a string or an integer")
	}
	assertEqual(t, formatLookup("customers", "\xff"), "0 false a table key is not valid UTF-8")
	assertContains(t, formatLookup("customers", "a"), `false a row of the table "customers": tier is a string, not `)
	assertContains(t, formatLookup("orders", "a"), `the table "orders" is not defined`)
}
