package wasmweir

import (
	"bytes"
	"encoding/binary"
	"errors"

	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// Mapper registers the module as a mapper. Each call on emit adds one event, and a record with no events is
// dropped. A record that fails emits nothing.
func Mapper[R, C any](transform func(record R, config C, emit *Emitter) error) {
	registerModule("mapper", transform, func(config C) (guest.Module, error) {
		return newBatchModule(func(_ int, record *R, emit *Emitter) error { return transform(*record, config, emit) })
	})
}

// Emitter collects a record's events, each of which inherits the record's key, headers and timestamp. A value
// that cannot be encoded, such as NaN or invalid UTF-8, fails the record when the mapper function returns.
// The Emitter and its events must not be used after that function returns.
type Emitter struct {
	encoder *codec.Encoder
	// output holds the batch's operations. Every batch reuses it.
	output []byte
	// The remaining fields describe the current record. Offsets are in output.
	recordOffset int
	eventOffsets []int
	// deferredEdits holds, by event index, the edits that were made after a later event was added.
	deferredEdits map[int][]byte
	// openOperandCount stays above 0 if the user recovers from a panic in a marshalling method.
	openOperandCount int
	err              error
}

// Unchanged emits the whole original value, including the fields that the module did not read.
func (e *Emitter) Unchanged() Event {
	event := e.startEvent()
	e.output = append(e.output, opUnchanged)
	return event
}

// Value emits a new value, as JSON. It must not contain a struct type that the record's value is decoded
// into, because such a struct lacks the undeclared fields.
func (e *Emitter) Value(value any) Event {
	event := e.startEvent()
	e.writeJSON(opJSON, value)
	return event
}

// Bytes emits a value that is not JSON.
func (e *Emitter) Bytes(value []byte) Event {
	event := e.startEvent()
	e.output = appendOperation(e.output, opBytes, value)
	return event
}

// Tombstone emits an event with no value.
func (e *Emitter) Tombstone() Event {
	event := e.startEvent()
	e.output = append(e.output, opTombstone)
	return event
}

func (e *Emitter) startEvent() Event {
	e.eventOffsets = append(e.eventOffsets, len(e.output))
	return Event{e, len(e.eventOffsets) - 1}
}

// writeJSON encodes value directly into the output, and then fills in the operand's length.
func (e *Emitter) writeJSON(code byte, value any) {
	e.output = append(e.output, code, 0, 0, 0, 0)
	start := len(e.output)
	e.openOperandCount++
	output, err := e.encoder.Append(e.output, value)
	e.openOperandCount--
	binary.LittleEndian.PutUint32(output[start-4:], uint32(len(output)-start))
	if e.output = output; err != nil {
		e.setError(err)
	}
}

func (e *Emitter) setError(err error) {
	if e.err == nil {
		e.err = err
	}
}

// getError returns the error that fails the current record, or nil.
func (e *Emitter) getError() error {
	if e.openOperandCount > 0 {
		e.setError(errors.New("a marshalling method of an emitted value panicked"))
	}
	return e.err
}

// commitRecord ends the current record, unless it returns the error that fails it.
func (e *Emitter) commitRecord() error {
	if err := e.getError(); err != nil {
		return err
	}
	if e.deferredEdits != nil {
		e.mergeDeferredEdits()
	}
	e.output = append(e.output, opEndRecord)
	e.recordOffset, e.eventOffsets = len(e.output), e.eventOffsets[:0]
	return nil
}

// failRecord replaces the current record's events with message, and ends the record.
func (e *Emitter) failRecord(message string) {
	output := append(appendOperation(e.output[:e.recordOffset], opFail, message), opEndRecord)
	*e = Emitter{encoder: e.encoder, output: output, recordOffset: len(output), eventOffsets: e.eventOffsets[:0]}
}

// mergeDeferredEdits inserts each deferred edit after its event, because the host applies an edit to the latest event.
func (e *Emitter) mergeDeferredEdits() {
	operations, offsets := bytes.Clone(e.output[e.recordOffset:]), append(e.eventOffsets, len(e.output))
	e.output = e.output[:e.recordOffset]
	for i := range e.eventOffsets {
		e.output = append(e.output, operations[offsets[i]-e.recordOffset:offsets[i+1]-e.recordOffset]...)
		e.output = append(e.output, e.deferredEdits[i]...)
	}
	e.deferredEdits = nil
}
