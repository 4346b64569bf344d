//go:build !wasip1

package wasmweir

import (
	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// SetTableRows replaces the rows of the table name, for a unit test. It panics on an invalid key or value.
func SetTableRows[K comparable, V any](name string, rows map[K]V) {
	encodedRows, encoder := map[string]string{}, codec.NewEncoder(nil)
	for key, value := range rows {
		keyText, err := formatTableKey(key)
		if err != nil {
			panic(err)
		}
		json, err := encoder.Append(nil, value)
		if err != nil {
			panic(err)
		}
		encodedRows[keyText] = string(json)
	}
	guest.TestTables.Store(name, encodedRows)
}
