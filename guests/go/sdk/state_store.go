package wasmweir

import (
	"fmt"
	"reflect"
	"strconv"
	"unsafe"

	"wasmweir/internal/codec"
)

// The layout of `states` is defined in docs/guests/flat-interface.md, in wasmweir's repository.
type (
	statesHeader struct{ keyCount, recordCount, isTimerBatch, _ uint32 }
	keyEntry     struct {
		keyOffset, keyLength, valueOffset, valueLength uint32
		timer                                          int64
	}
	recordEntry struct {
		keyIndex, _ uint32
		time        int64
	}
)

const noValue = "null"

// committedState is a key's state after its latest record that succeeded.
type committedState[S any] struct {
	key, json string
	timer     int64
	// cachedValue saves decoding json, if isCached is set.
	cachedValue S
	isCached    bool
}

// stateStore holds the states of one batch. The user's function modifies a copy, so a failure needs no rollback.
type stateStore[S any] struct {
	decoder     *codec.Decoder
	encoder     *codec.Encoder
	isCacheable bool
	keys        []committedState[S]
	records     []recordEntry
	// The remaining fields describe the current record. value is the initial target of state.Value.
	committed *committedState[S]
	state     State[S]
	value     S
	json      []byte
}

func newStateStore[S any](encoder *codec.Encoder) (*stateStore[S], error) {
	valueType := reflect.TypeFor[S]()
	decoder, err := codec.NewDecoder(valueType)
	if err != nil {
		return nil, fmt.Errorf("state: %w", err)
	}
	return &stateStore[S]{decoder: decoder, encoder: encoder, isCacheable: codec.IsCopyEquivalent(valueType)}, nil
}

// viewEntries returns the count entries at offset in states, without copying them.
func viewEntries[T any](states string, offset uintptr, count uint32) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.StringData(states[offset:]))), count)
}

func (s *stateStore[S]) startBatch(states string) (isTimerBatch bool) {
	header := viewEntries[statesHeader](states, 0, 1)[0]
	clear(s.keys) // Releases the previous batch.
	s.keys = s.keys[:0]
	for _, entry := range viewEntries[keyEntry](states, unsafe.Sizeof(header), header.keyCount) {
		key, json := states[entry.keyOffset:][:entry.keyLength], noValue
		if entry.valueLength > 0 {
			json = states[entry.valueOffset:][:entry.valueLength]
		}
		s.keys = append(s.keys, committedState[S]{key: key, json: json, timer: entry.timer})
	}
	recordsOffset := unsafe.Sizeof(header) + uintptr(header.keyCount)*unsafe.Sizeof(keyEntry{})
	s.records = viewEntries[recordEntry](states, recordsOffset, header.recordCount)
	return header.isTimerBatch == 1
}

// loadState sets s.state for the record at index.
func (s *stateStore[S]) loadState(index int) error {
	record := s.records[index]
	committed := &s.keys[record.keyIndex]
	s.committed, s.state = committed, State[S]{key: committed.key, time: record.time, timer: committed.timer}
	if committed.json == noValue {
		return nil
	}
	// cachedValue is zero unless isCached is set, as the decoder requires.
	if s.value, s.state.Value = committed.cachedValue, &s.value; committed.isCached {
		return nil
	}
	if err := s.decoder.Decode(committed.json, unsafe.Pointer(&s.value)); err != nil {
		return fmt.Errorf("the stored state does not match its type: %w; set a higher StateVersion, with Migrate", err)
	}
	return nil
}

// commitState writes the changes in s.state as operations, unless it returns the error that fails the record.
func (s *stateStore[S]) commitState(emit *Emitter) (err error) {
	state, committed := &s.state, s.committed
	if state.err != nil {
		return state.err
	}
	if err = emit.getError(); err != nil {
		return err
	}
	if s.json, err = s.encoder.Append(s.json[:0], state.Value); err != nil {
		return fmt.Errorf("state: %w", err)
	}
	if string(s.json) != committed.json {
		emit.output, committed.json = appendOperation(emit.output, opSetState, s.json), string(s.json)
	}
	if s.isCacheable && state.Value != nil {
		committed.cachedValue, committed.isCached = *state.Value, true
	}
	switch {
	case state.timer == committed.timer:
	case state.timer == noTimer:
		emit.output = append(emit.output, opClearTimer)
	default:
		var digits [20]byte
		emit.output = appendOperation(emit.output, opSetTimer, strconv.AppendInt(digits[:0], state.timer, 10))
	}
	committed.timer = state.timer
	return nil
}
