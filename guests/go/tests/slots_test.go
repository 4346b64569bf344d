package tests

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"wasmweir"
	"wasmweir/internal/guest"
)

func TestScalarSlotsCheckTypeAndRange(t *testing.T) {
	assertEqual(t, decodeValues[int64](t, "-9223372036854775808", "9223372036854775808", "-0", "1.0"),
		[]string{`"-9223372036854775808"`, "error: value is not a valid int64", `"0"`, "error: value is not a valid int64"})
	assertEqual(t, decodeValues[uint64](t, "18446744073709551615"), []string{`"18446744073709551615"`})
	assertEqual(t, decodeValues[float64](t, "-3", "1.10", "-0", "1e400"),
		[]string{`"-3"`, `"1.1"`, `"-0"`, "error: value is not a valid float64"})
	assertEqual(t, decodeValues[bool](t, "true", "false", "0"), []string{`"true"`, `"false"`, "error: value is a number, not a boolean"})
	texts := []string{`""`, `"a"`, `"\n"`, "null"}
	assertEqual(t, runMapper(t, echoValue[*string], texts...), texts)
	assertEqual(t, runMapper(t, echoValue[any], texts...), texts)
}

func TestInnerNodeMayBeMissingOrNotAnObject(t *testing.T) {
	type nested struct {
		Last     int   `json:"last"`
		Pointer  *pair `json:"pointer"`
		Optional pair  `json:"optional,omitzero"`
		Required struct {
			base
			Pair *pair `json:"pair"`
		} `json:"required"`
	}
	format := func(v nested, emit *wasmweir.Emitter) {
		emit.Value(fmt.Sprint(v.Last, v.Pointer, v.Optional, v.Required.base, v.Required.Pair))
	}
	assertEqual(t, runMapper(t, format,
		`{"last":1,"pointer":{"a":2,"b":3},"optional":{"a":4},"required":{"id":"x","pair":{"a":5}}}`,
		`{"last":1,"optional":null,"required":{"id":"y","pair":null}}`,
		`{"last":1}`,
		`{"last":1,"pointer":{}}`,
		`{"last":1,"optional":[]}`,
	), []string{
		`"1 &{2 3} {4 0} {x} &{5 0}"`, `"1 <nil> {0 0} {y} <nil>"`, "error: value.required is missing",
		"error: value.pointer.a is missing", "error: value.optional is an array, not an object",
	})
}

func TestReadsStructKeyAndHeadersIntoPointerRecord(t *testing.T) {
	type record struct {
		Key     pair `json:"key"`
		Headers struct {
			Type string `json:"content-type"`
		} `json:"headers"`
	}
	mustLoadModule(t, func() {
		wasmweir.Mapper(func(r *record, _ emptyStruct, emit *wasmweir.Emitter) error {
			emit.Value([]any{r.Key.A, r.Headers.Type})
			return nil
		})
	})
	assertEqual(t, runBatch(encodeEnvelopes(`{"key":{"a":1},"headers":{"content-type":"x"}}`, `{"key":{"a":1},"headers":{}}`)),
		[][]string{{`J[1,"x"]`}, {`!headers["content-type"] is missing`}})
}

func TestRetainedValuesSurviveLaterBatches(t *testing.T) {
	var retained, expected []any
	mustLoadModule(t, func() {
		wasmweir.Filter(func(record valueRecord[any], _ emptyStruct) (bool, error) {
			retained = append(retained, record.Value)
			return true, nil
		})
	})
	for range 3 {
		var values []string
		for range 100 {
			text := strconv.Itoa(len(expected))
			values, expected = append(values, strconv.Quote(text)), append(expected, text)
		}
		runBatch(encodeValues(values...))
		runtime.GC()
	}
	assertEqual(t, retained, expected)
}

func TestScalarFieldsAreNotAllocatedIndividually(t *testing.T) {
	type order struct {
		ID       any             `json:"id"`
		Amount   wasmweir.Number `json:"amount"`
		Currency *string         `json:"currency"`
		Customer base            `json:"customer"`
		Count    int32           `json:"count"`
	}
	type summary struct {
		ID     any             `json:"id"`
		Amount wasmweir.Number `json:"amount"`
	}
	mustLoadModule(t, func() {
		wasmweir.Mapper(func(record valueRecord[order], _ emptyStruct, emit *wasmweir.Emitter) error {
			emit.Value(summary{record.Value.ID, record.Value.Amount}).Key(record.Value.Customer.ID)
			return nil
		})
	})
	const recordCount = 1000
	batch := encodeValues(slices.Repeat([]string{`{"id":7,"amount":1.10,"currency":"EUR","customer":{"id":"c"},"count":1}`}, recordCount)...)
	assertEqual(t, runBatch(batch)[recordCount-1], []string{`J{"id":7,"amount":1.10}`, "Kc"})
	// Converting summary to any is one allocation per record.
	if count := testing.AllocsPerRun(5, func() { guest.ProcessBatch(batch) }); count > 1.1*recordCount {
		t.Errorf("%v allocations for %d records", count, recordCount)
	}
}

func TestNumberFloat64MatchesParseFloat(t *testing.T) {
	texts := strings.Fields("0 -0 0.0 -1.5 1e2 1.5E-3 999999999999999 9007199254740993 0.0000000000001")
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		texts = append(texts, fmt.Sprintf("%d.%0*d", random.IntN(1e9)>>random.IntN(30), random.IntN(9), random.IntN(1e6)))
	}
	runMapper(t, func(number wasmweir.Number, _ *wasmweir.Emitter) {
		expected, _ := strconv.ParseFloat(number.String(), 64)
		assertEqual(t, number.Float64(), expected)
	}, texts...)
}

func TestEncodesStructsOfEveryRepresentation(t *testing.T) {
	type optional struct {
		A int `json:"a,omitempty"`
	}
	assertEqual(t, encodeValue(t, []any{
		emptyStruct{}, optional{}, valueRecord[*pair]{}, valueRecord[*pair]{&pair{A: 1}}, [1]base{{"x"}},
		map[string]base{"k": {"y"}}, valueRecord[base]{base{"z"}},
	}), `[{},{},{"value":null},{"value":{"a":1}},[{"id":"x"}],{"k":{"id":"y"}},{"value":{"id":"z"}}]`)
}
