package tests

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"wasmweir"
)

type pair struct {
	A int `json:"a"`
	B int `json:"b,omitempty"`
}

func echoValue[V any](value V, emit *wasmweir.Emitter) { emit.Value(value) }

func TestNamesMatchExactly(t *testing.T) {
	assertEqual(t, decodeValues[pair](t, `{"a":1,"A":2}`, `{"A":2}`, ` { "x" : [ "]}\"" , { } ] , "\u0061" : 3 } `),
		[]string{`"{1 0}"`, "error: value.a is missing", `"{3 0}"`})
}

func TestDuplicateNameReplacesEarlierValue(t *testing.T) {
	assertEqual(t, decodeValues[valueRecord[pair]](t,
		`{"value":{"a":1,"b":2},"value":{"a":3}}`,
		`{"value":{"a":"x"},"value":{"a":1,"b":2,"b":null}}`,
		`{"value":{"a":1},"value":{"b":2}}`,
	), []string{`"{{3 0}}"`, `"{{1 0}}"`, "error: value.value.a is missing"})
	assertEqual(t, decodeValues[map[string]int](t, `{"k":[1],"k":2}`, `{"k":2,"k":"x","j":1}`),
		[]string{`"map[k:2]"`, "error: value.* is a string, not a number"})
	assertEqual(t, runMapper(t, echoValue[any], `{"a":1,"b":2,"\u0061":3}`), []string{`{"a":3,"b":2}`})
}

func TestLargeObjectKeepsOrderAndLastDuplicate(t *testing.T) {
	var members string
	for i := 100; i > 0; i-- {
		members += fmt.Sprintf(`,"k%d":%d`, i, i)
	}
	assertEqual(t, runMapper(t, echoValue[any], `{"a":1`+members+`,"z":1,"a":2,"z":2}`), []string{`{"a":2` + members + `,"z":2}`})
}

func TestMismatchReportsPathWithoutValue(t *testing.T) {
	assertEqual(t, decodeValues[[]pair](t, `[{"a":1},{"a":"secret"}]`, `[{"a":1.5}]`, `[null]`, `7`, `null`), []string{
		"error: value[1].a is a string, not a number", "error: value[0].a is not a valid int",
		"error: value[0] is null, not an object", "error: value is a number, not an array", `"[]"`,
	})
	assertEqual(t, decodeValues[int8](t, "128", "-128"), []string{"error: value is not a valid int8", `"-128"`})
	assertEqual(t, decodeValues[time.Time](t, `"secret"`, "null"),
		[]string{"error: value is not a valid time.Time", "error: value is null, not a time.Time"})
}

func TestNumbersPreserveSourceText(t *testing.T) {
	numbers := strings.Fields("9007199254740993 18446744073709551616 0.10000000000000000001 1.10 1e400 -0 1E+2 1.0")
	assertEqual(t, runMapper(t, echoValue[any], numbers...), numbers)
	assertEqual(t, runMapper(t, echoValue[wasmweir.Number], numbers...), numbers)
	assertEqual(t, runMapper(t, echoValue[*wasmweir.Number], numbers...), numbers)
	assertEqual(t, runMapper(t, echoValue[json.Number], numbers...), numbers)
	compute := func(n wasmweir.Number, emit *wasmweir.Emitter) {
		exact, err := n.Int64()
		emit.Value([]any{n.Float64() > 100, exact, err == nil})
	}
	assertEqual(t, runMapper(t, compute, "9007199254740993", "1e400", "1E+2"),
		[]string{"[true,9007199254740993,true]", "[true,0,false]", "[false,0,false]"})
}

func TestStringsUseMinimalEscaping(t *testing.T) {
	assertEqual(t, runMapper(t, echoValue[string], `"<&>\u2028\u00e9\ud83d\ude00\/\"\\\n\u0001"`),
		[]string{"\"<&>\u2028é😀" + `/\"\\\n\u0001"`})
}

func TestMaxDepthValueRoundTrips(t *testing.T) {
	deep := strings.Repeat(`[{"a":`, 128) + "1" + strings.Repeat("}]", 128)
	assertEqual(t, runMapper(t, echoValue[any], deep), []string{deep})
}

func TestCommonTypesMatchEncodingJSON(t *testing.T) {
	type commonTypes struct {
		base
		Flag   bool            `json:"flag"`
		Count  uint16          `json:"count,string"`
		Ratio  float32         `json:"ratio"`
		Blob   []byte          `json:"blob"`
		Point  [2]float64      `json:"point"`
		At     time.Time       `json:"at"`
		Never  time.Time       `json:"never,omitzero"`
		Host   netip.Addr      `json:"host"`
		Raw    json.RawMessage `json:"raw"`
		Counts map[string]*int `json:"counts"`
		Empty  []int           `json:"empty,omitempty"`
		Tree   *tree           `json:"tree"`
	}
	const text = `{"id":"x","flag":true,"count":"7","ratio":0.1,"blob":"AP8=","point":[1.5,1e21],"empty":[],
		"at":"2026-07-29T10:00:00Z","host":"192.0.2.1","raw":{ "a": 1.10 },"counts":{"b":1,"a":null},
		"tree":{"name":"a","next":{"name":"b"}}}`
	var actual, expected commonTypes
	assertEqual(t, runMapper(t, func(value commonTypes, _ *wasmweir.Emitter) { actual = value }, text), []string{""})
	assertEqual(t, json.Unmarshal([]byte(text), &expected), nil)
	assertEqual(t, actual, expected)
	standard, _ := json.Marshal(expected)
	assertEqual(t, encodeValue(t, actual), string(standard))
}

func TestUnencodableValueFailsRecord(t *testing.T) {
	cycle := &tree{}
	cycle.Next = cycle
	for expected, value := range map[string]any{
		"no NaN":            math.NaN(),
		"not valid UTF-8":   "é"[:1],
		"is cyclic":         cycle,
		"cannot be written": func() {},
		"invalid JSON":      json.RawMessage("1 2"),
		"is not a number":   json.Number("true"),
	} {
		assertContains(t, encodeValue(t, value), expected)
	}
}
