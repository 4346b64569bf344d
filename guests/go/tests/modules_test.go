package tests

import (
	"encoding/json"
	"errors"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"wasmweir"
	"wasmweir/internal/guest"
)

func TestFilterIsolatesRecordFailures(t *testing.T) {
	mustLoadModule(t, func() {
		wasmweir.Filter(func(record valueRecord[*int], _ emptyStruct) (bool, error) {
			if *record.Value < 0 {
				return true, errors.New("bad \xff")
			}
			return *record.Value > 1, nil
		})
	})
	records := runBatch(encodeValues("2", "null", "-1", `{"a":[]}`, "1", "3"))
	if actual := records[1][0]; !regexp.MustCompile(`^!panic: .*nil pointer.* \(modules_test.go:\d+\)$`).MatchString(actual) {
		t.Error(actual)
	}
	assertEqual(t, records, [][]string{{"U"}, records[1], {"!bad \uFFFD"}, {"!value is an object, not a number"}, nil, {"U"}})
	assertEqual(t, runBatch(encodeValues()), nil)
}

func TestFailedRecordEmitsNoEvents(t *testing.T) {
	divide := func(divisors []int, emit *wasmweir.Emitter) {
		for _, divisor := range divisors {
			emit.Value(6 / divisor)
		}
	}
	actual := runMapper(t, divide, "[1,2]", "[3,0]", "[]", "[6]", "[2,0]")
	assertEqual(t, []string{actual[0], actual[2], actual[3]}, []string{"63", "", "1"})
	for _, failed := range []string{actual[1], actual[4]} {
		assertEqual(t, strings.HasPrefix(failed, "error: panic: runtime error: integer divide by zero"), true)
	}
}

type marshalerWrapper[T any] struct{ inner []T }

func (w marshalerWrapper[T]) MarshalJSON() ([]byte, error) { return json.Marshal(w.inner) }

type panickingMarshaler struct{}

func (panickingMarshaler) MarshalJSON() ([]byte, error) { panic("MarshalJSON failed") }

func TestRecoveredMarshalerPanicFailsRecord(t *testing.T) {
	actual := runMapper(t, func(shouldPanic bool, emit *wasmweir.Emitter) {
		defer func() { _ = recover() }()
		if emit.Value(1); shouldPanic {
			emit.Value([]any{panickingMarshaler{}})
		}
	}, "true", "false")
	assertEqual(t, actual, []string{"error: a marshalling method of an emitted value panicked", "1"})
}

func TestRejectsEmittingPartialType(t *testing.T) {
	type order struct {
		Items []base `json:"items"`
	}
	type extended struct {
		order
		Extra int `json:"extra"`
	}
	for _, transform := range []func(order, *wasmweir.Emitter){
		echoValue[order],
		func(o order, emit *wasmweir.Emitter) { emit.Value(marshalerWrapper[base]{o.Items}) },
		func(o order, emit *wasmweir.Emitter) { emit.Value(valueRecord[any]{o}) },
		func(o order, emit *wasmweir.Emitter) { emit.Value(&o) },
		func(o order, emit *wasmweir.Emitter) { emit.Value(extended{order: o}) },
		func(o order, emit *wasmweir.Emitter) { emit.Value(map[string]any{"order": o}) },
		func(o order, emit *wasmweir.Emitter) { emit.Unchanged().Set("value.items", o.Items) },
	} {
		assertContains(t, runMapper(t, transform, `{"items":[{"id":"a"}]}`)[0], "use field edits")
	}
	type outputItem base
	emitConverted := func(o order, emit *wasmweir.Emitter) { emit.Value(outputItem(o.Items[0])) }
	assertEqual(t, runMapper(t, emitConverted, `{"items":[{"id":"a"}]}`), []string{`{"id":"a"}`})
}

func TestEditsPreserveOrderAndCopyBytes(t *testing.T) {
	mustLoadModule(t, func() {
		wasmweir.Mapper(func(_, _ emptyStruct, emit *wasmweir.Emitter) error {
			buffer := []byte{1}
			first := emit.Bytes(buffer).KeyBytes(buffer)
			buffer[0] = 2
			second := emit.Tombstone().NoKey().Header("a", "1")
			first.Set("value.a", 1).NullHeader("c").Timestamp(time.UnixMilli(7))
			emit.Unchanged().Remove("value.b").Key("k").RemoveHeader("d")
			second.HeaderBytes("b", buffer).Name("n").Tag("t", "v")
			return nil
		})
	})
	expected := []string{
		"B\x01", "K\x01", "Nvalue.a", "F1", "Zc", "S7",
		"T", "k", "Na", "H1", "Nb", "H\x02", "En", "Nt", "Gv",
		"U", "fvalue.b", "Kk", "hd",
	}
	assertEqual(t, runBatch(encodeEnvelopes("{}", "{}")), [][]string{expected, expected})
}

func TestInvalidEditFailsRecord(t *testing.T) {
	const invalidUTF8 = "\xff"
	for expected, edit := range map[string]func(wasmweir.Event){
		"a path is not":           func(e wasmweir.Event) { e.Remove(invalidUTF8) },
		"the key is not":          func(e wasmweir.Event) { e.Key(invalidUTF8) },
		"a header's name is not":  func(e wasmweir.Event) { e.NullHeader(invalidUTF8) },
		"a header's value is not": func(e wasmweir.Event) { e.Header("a", invalidUTF8) },
		"the name is not":         func(e wasmweir.Event) { e.Name(invalidUTF8) },
		"a tag's value is not":    func(e wasmweir.Event) { e.Tag("a", invalidUTF8) },
		"the timestamp is not":    func(e wasmweir.Event) { e.Timestamp(time.Time{}) },
	} {
		actual := runMapper(t, func(applyEdit bool, emit *wasmweir.Emitter) {
			if event := emit.Unchanged(); applyEdit {
				edit(event)
			}
		}, "true", "false")
		assertEqual(t, strings.HasPrefix(actual[0], "error: "+expected), true)
		assertEqual(t, actual[1], "event")
	}
}

func TestDecoderIsolatesRecordFailures(t *testing.T) {
	mustLoadModule(t, func() {
		wasmweir.Decoder(func(record wasmweir.Encoded, _ emptyStruct) ([]any, error) {
			header, found := record.Header("h")
			return []any{record.Topic, found, header, string(record.Value[:1])}, nil
		})
	})
	null, empty := guest.Header{Name: "h"}, guest.Header{Name: "h", Value: []byte{}}
	actual := guest.Decode("t", []guest.Encoded{
		{},
		{Value: []byte{0xff}},
		{Value: []byte("a"), Headers: []guest.Header{null, empty}},
		{Value: []byte("b"), Headers: []guest.Header{empty, null}},
	})
	assertContains(t, actual[0].Failure.Message, "panic: ")
	assertContains(t, actual[1].Failure.Message, "not valid UTF-8")
	assertEqual(t, actual[2], guest.Decoded{Values: []string{`"t"`, "true", `""`, `"a"`}})
	assertEqual(t, actual[3], guest.Decoded{Values: []string{`"t"`, "true", "null", `"b"`}})
}

func TestSHA256MatchesFIPS180(t *testing.T) {
	assertEqual(t, wasmweir.SHA256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")
}

func TestHMACMatchesRFC4231(t *testing.T) {
	assertEqual(t, wasmweir.HMACSHA256("Jefe", "what do ya want for nothing?"),
		"5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")
}

func TestArgumentsAreCollectedWithoutUserAllocations(t *testing.T) {
	mustLoadModule(t, keepAll[valueRecord[string], emptyStruct])
	batch := encodeValues(`"` + strings.Repeat("x", 1<<20) + `"`)
	var stats runtime.MemStats
	for range 100 {
		guest.ProcessBatch(strings.Clone(batch))
		if runtime.ReadMemStats(&stats); stats.HeapAlloc > 32<<20 {
			t.Fatalf("the heap grew to %d bytes", stats.HeapAlloc)
		}
	}
}
