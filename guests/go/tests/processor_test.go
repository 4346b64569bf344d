package tests

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"wasmweir"
	"wasmweir/internal/guest"
)

const noTimer = math.MinInt64

// keyState has an empty value if the key has none.
type keyState struct {
	key, value string
	timer      int64
}

// encodeStates returns the states buffer. The time of each record is 1000 plus its index.
func encodeStates(isTimerBatch uint32, keys []keyState, keyIndexes ...uint32) string {
	var table, texts []byte
	appendData := func(data any) { table, _ = binary.Append(table, binary.LittleEndian, data) }
	appendData([]uint32{uint32(len(keys)), uint32(len(keyIndexes)), isTimerBatch, 0})
	for _, key := range keys {
		for _, text := range []string{key.key, key.value} {
			appendData([]uint32{uint32(16 + 24*len(keys) + 16*len(keyIndexes) + len(texts)), uint32(len(text))})
			texts = append(texts, text...)
		}
		appendData(key.timer)
	}
	for index, keyIndex := range keyIndexes {
		appendData([]int64{int64(keyIndex), 1000 + int64(index)})
	}
	return string(append(table, texts...))
}

func loadProcessor[V, S any](
	t *testing.T, process func(V, *wasmweir.State[S], *wasmweir.Emitter),
) (options *wasmweir.ProcessorOptions[S, emptyStruct]) {
	t.Helper()
	mustLoadModule(t, func() {
		options = wasmweir.Processor(func(r valueRecord[V], s *wasmweir.State[S], _ emptyStruct, e *wasmweir.Emitter) error {
			process(r.Value, s, e)
			return nil
		})
	})
	return options
}

// runOneKey runs a batch in which every record has the same key, whose initial value is state.
func runOneKey(state string, values ...string) [][]string {
	states := encodeStates(0, []keyState{{"a", state, noTimer}}, make([]uint32, len(values))...)
	return parseOperations(guest.ProcessWithStates(encodeValues(values...), states))
}

func fireTimer(state string) []string {
	return parseOperations(guest.ProcessWithStates("", encodeStates(1, []keyState{{"a", state, noTimer}}, 0)))[0]
}

func addAmount(amount int64, state *wasmweir.State[int64], _ *wasmweir.Emitter) {
	if state.Value == nil {
		state.Value = new(int64)
	}
	*state.Value += amount
}

func TestProcessorKeepsOneStatePerKey(t *testing.T) {
	loadProcessor(t, func(amount int64, state *wasmweir.State[int64], emit *wasmweir.Emitter) {
		addAmount(amount, state, emit)
		emit.Value([]any{state.Key(), state.Time().UnixMilli()})
	})
	states := encodeStates(0, []keyState{{"a", "", noTimer}, {"é", "9007199254740992", 5}}, 0, 1, 0, 1)
	for range 2 { // A repeated call has the same result.
		assertEqual(t, parseOperations(guest.ProcessWithStates(encodeValues("1", "1", "2", "0"), states)), [][]string{
			{`J["a",1000]`, "V1"}, {`J["é",1001]`, "V9007199254740993"}, {`J["a",1002]`, "V3"}, {`J["é",1003]`},
		})
	}
	assertEqual(t, parseOperations(guest.ProcessWithStates(encodeValues(), encodeStates(0, nil))), nil)
}

func TestProcessorWritesOnlyChanges(t *testing.T) {
	loadProcessor(t, func(op string, state *wasmweir.State[int64], emit *wasmweir.Emitter) {
		switch op {
		case "get":
			timer, isSet := state.Timer()
			emit.Value([]any{state.Value, isSet && timer.UnixMilli() == 7})
		case "set":
			state.Value = new(int64(0))
			state.SetTimer(time.UnixMilli(7))
		case "clear timer":
			state.ClearTimer()
		case "clear":
			state.Clear()
		}
	})
	assertEqual(t,
		runOneKey("", `"get"`, `"set"`, `"set"`, `"get"`, `"clear timer"`, `"set"`, `"clear"`, `"clear"`, `"get"`),
		[][]string{{"J[null,false]"}, {"V0", "W7"}, nil, {"J[0,true]"}, {"w"}, {"W7"}, {"Vnull", "w"}, nil, {"J[null,false]"}})
}

// assertFailuresKeepState calls increment, which modifies the value in place, before each kind of failure.
func assertFailuresKeepState[S any](t *testing.T, values [3]string, increment func(value *S, amount float64)) {
	t.Helper()
	loadProcessor(t, func(failure string, state *wasmweir.State[S], emit *wasmweir.Emitter) {
		if increment(state.Value, 1); failure != "" {
			state.SetTimer(time.UnixMilli(1))
		} else if _, isSet := state.Timer(); isSet {
			t.Error("a failed record set the timer")
		}
		switch failure {
		case "panic":
			panic("requested")
		case "JSON has no NaN":
			emit.Value(math.NaN())
		case "state: JSON has no NaN":
			increment(state.Value, math.NaN())
		case "the timer is not":
			state.SetTimer(time.UnixMilli(noTimer))
		}
	})
	for _, failure := range []string{"panic", "JSON has no NaN", "state: JSON has no NaN", "the timer is not"} {
		records := runOneKey(values[0], `""`, `"`+failure+`"`, `""`)
		assertContains(t, records[1][0], "!"+failure)
		assertEqual(t, records, [][]string{{"V" + values[1]}, records[1][:1], {"V" + values[2]}})
	}
}

func TestFailedRecordKeepsState(t *testing.T) {
	assertFailuresKeepState(t, [3]string{"0", "1", "2"}, func(value *float64, amount float64) { *value += amount })
	assertFailuresKeepState(t, [3]string{`{}`, `{"n":1}`, `{"n":2}`}, func(value *map[string]float64, amount float64) {
		(*value)["n"] += amount
	})
	type nested struct {
		Items []float64 `json:"items"`
	}
	assertFailuresKeepState(t, [3]string{`{"items":[0]}`, `{"items":[1]}`, `{"items":[2]}`},
		func(value *nested, amount float64) { value.Items[0] += amount })
}

func TestStateDoesNotDependOnBatchBoundaries(t *testing.T) {
	type counter struct {
		Stored   int `json:"stored"`
		unstored int
	}
	loadProcessor(t, func(_ any, state *wasmweir.State[counter], emit *wasmweir.Emitter) {
		state.Value.unstored++
		emit.Value(state.Value.unstored)
	})
	assertEqual(t, runOneKey(`{"stored":1}`, "0", "0"), [][]string{{"J1"}, {"J1"}})
}

func TestStateOperationsFollowDeferredEdits(t *testing.T) {
	loadProcessor(t, func(amount int64, state *wasmweir.State[int64], emit *wasmweir.Emitter) {
		addAmount(amount, state, emit)
		first := emit.Unchanged()
		emit.Tombstone()
		first.Name("n")
	})
	assertEqual(t, runOneKey("", "1", "1"), [][]string{{"U", "En", "T", "V1"}, {"U", "En", "T", "V2"}})
}

func TestRejectsStoringPartialType(t *testing.T) {
	loadProcessor(t, func(value base, state *wasmweir.State[any], _ *wasmweir.Emitter) { state.Value = new(any(value)) })
	assertContains(t, runOneKey("", `{"id":"a"}`)[0][0], "!state: tests.base contains only its declared fields")
}

func TestRejectsInvalidStateType(t *testing.T) {
	loadProcessor(t, addAmount)
	assertContains(t, runOneKey(`"1"`, "1")[0][0], "does not match its type: the value is a string, not a number")
	_, errorMessage := loadModule("{}", func() {
		wasmweir.Processor(func(emptyStruct, *wasmweir.State[chan int], emptyStruct, *wasmweir.Emitter) error { return nil })
	})
	assertEqual(t, errorMessage, "state: chan int cannot be read from JSON")
}

func TestTimerFunction(t *testing.T) {
	options := loadProcessor(t, addAmount)
	assertContains(t, fireTimer("1")[0], "!a timer fired, but the processor has no timer function")
	options.OnTimer(func(state *wasmweir.State[int64], _ emptyStruct, emit *wasmweir.Emitter) error {
		switch *state.Value {
		case 2:
			emit.Unchanged()
		case 3:
			return errors.New("requested")
		}
		emit.Value(state.Value)
		state.Clear()
		state.SetTimer(state.Time().Add(time.Second))
		return nil
	})
	assertEqual(t, fireTimer("1"), []string{"J1", "Vnull", "W2000"})
	assertEqual(t, fireTimer("2"), []string{"!a timer has no record, so it cannot emit Unchanged: emit a new value"})
	assertEqual(t, fireTimer("3"), []string{"!requested"})
}

func TestMigration(t *testing.T) {
	migrate := func(version uint32, state string) string {
		migrated, failure := guest.Migrate(version, state)
		if failure != nil {
			return "error: " + failure.Message
		}
		return migrated
	}
	options := loadProcessor(t, addAmount)
	assertEqual(t, guest.StateVersion, 1)
	assertContains(t, migrate(0, "1"), "error: the processor has no migration")
	options.StateVersion(5).Migrate(func(value wasmweir.StoredValue, version uint32) (*int64, error) {
		var old valueRecord[*int64]
		switch version {
		case 1:
			err := value.Decode(&old)
			return old.Value, err
		case 2:
			return nil, value.Decode(old)
		}
		panic(fmt.Sprint("version ", version))
	})
	assertEqual(t, guest.StateVersion, 5)
	assertEqual(t, migrate(1, `{"value":9007199254740993}`), "9007199254740993")
	assertEqual(t, migrate(1, `{}`), "null")
	assertEqual(t, migrate(1, `[]`), "error: the value is an array, not an object")
	assertEqual(t, migrate(2, `{}`), "error: the target of Decode must be a non-nil pointer")
	assertContains(t, migrate(3, `{}`), "error: panic: version 3")
}
