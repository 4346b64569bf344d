package wasmweir

import (
	"errors"
	"strconv"
	"time"
	"unicode/utf8"
)

// Event is one output of a mapper or a processor. Its methods chain, and their edits apply in order.
type Event struct {
	emitter *Emitter
	index   int
}

// Set writes value, as [Emitter.Value] would, at a path such as "value.card.last4".
func (e Event) Set(path string, value any) Event {
	start := len(e.emitter.output)
	e.writeText(opSelectName, "a path", path)
	e.emitter.writeJSON(opSetField, value)
	return e.finishEdit(start)
}

// Remove deletes the field at a path such as "value.card.number".
func (e Event) Remove(path string) Event {
	return e.finishEdit(e.writeText(opRemoveField, "a path", path))
}

// Key sets the key to text.
func (e Event) Key(key string) Event {
	return e.finishEdit(e.writeText(opSetKey, "the key", key))
}

// KeyBytes sets the key to bytes.
func (e Event) KeyBytes(key []byte) Event {
	return e.finishEdit(e.writeBytes(opSetKey, key))
}

// NoKey removes the key.
func (e Event) NoKey() Event {
	e.emitter.output = append(e.emitter.output, opRemoveKey)
	return e.finishEdit(len(e.emitter.output) - 1)
}

// Header sets a header to text.
func (e Event) Header(name, value string) Event {
	start := e.writeText(opSelectName, "a header's name", name)
	e.writeText(opSetHeader, "a header's value", value)
	return e.finishEdit(start)
}

// HeaderBytes sets a header to bytes.
func (e Event) HeaderBytes(name string, value []byte) Event {
	start := e.writeText(opSelectName, "a header's name", name)
	e.writeBytes(opSetHeader, value)
	return e.finishEdit(start)
}

// NullHeader sets a header to null.
func (e Event) NullHeader(name string) Event {
	return e.finishEdit(e.writeText(opNullHeader, "a header's name", name))
}

// RemoveHeader deletes a header.
func (e Event) RemoveHeader(name string) Event {
	return e.finishEdit(e.writeText(opRemoveHeader, "a header's name", name))
}

// Timestamp sets the time, to the millisecond. It must be in the years 1970 to 9999.
func (e Event) Timestamp(timestamp time.Time) Event {
	if year := timestamp.UTC().Year(); year < 1970 || year > 9999 {
		e.emitter.setError(errors.New("the timestamp is not in the years 1970 to 9999"))
	}
	var digits [20]byte
	return e.finishEdit(e.writeBytes(opSetTimestamp, strconv.AppendInt(digits[:0], timestamp.UnixMilli(), 10)))
}

// Name sets the event's name.
func (e Event) Name(name string) Event {
	return e.finishEdit(e.writeText(opSetName, "the name", name))
}

// Tag sets one of the event's tags.
func (e Event) Tag(name, value string) Event {
	start := e.writeText(opSelectName, "a tag's name", name)
	e.writeText(opSetTag, "a tag's value", value)
	return e.finishEdit(start)
}

// writeText appends an operation and returns its offset. It fails the record if text is invalid UTF-8.
func (e Event) writeText(code byte, description, text string) (start int) {
	if !utf8.ValidString(text) {
		e.emitter.setError(errors.New(description + " is not valid UTF-8"))
	}
	start = len(e.emitter.output)
	e.emitter.output = appendOperation(e.emitter.output, code, text)
	return start
}

// writeBytes appends an operation and returns its offset.
func (e Event) writeBytes(code byte, operand []byte) (start int) {
	start = len(e.emitter.output)
	e.emitter.output = appendOperation(e.emitter.output, code, operand)
	return start
}

// finishEdit defers the operations from offset start, unless e is the latest event.
func (e Event) finishEdit(start int) Event {
	if emit := e.emitter; e.index != len(emit.eventOffsets)-1 {
		if emit.deferredEdits == nil {
			emit.deferredEdits = map[int][]byte{}
		}
		emit.deferredEdits[e.index] = append(emit.deferredEdits[e.index], emit.output[start:]...)
		emit.output = emit.output[:start]
	}
	return e
}
