package codec

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// maxDepth rejects a cyclic value before it overflows the stack, which is unrecoverable.
const maxDepth = 1000

// Encoder writes compact JSON, escaping only what JSON requires.
type Encoder struct {
	partial map[reflect.Type]bool
	cache   map[reflect.Type]*writeFunc
	// lastType and lastWriter save the lookup in cache when consecutive values have the same type.
	lastType   reflect.Type
	lastWriter *writeFunc
	out        []byte
	depth      int
	err        error
}

type writeFunc func(e *Encoder, v reflect.Value)

// NewEncoder returns an encoder that rejects the types in partial.
func NewEncoder(partial map[reflect.Type]bool) *Encoder {
	return &Encoder{partial: partial, cache: map[reflect.Type]*writeFunc{}}
}

// Append appends value to out, as JSON. After an error, the appended bytes are invalid.
func (e *Encoder) Append(out []byte, value any) ([]byte, error) {
	e.out, e.depth, e.err = out, 0, nil
	e.writeAny(value)
	return e.out, e.err
}

func (e *Encoder) setError(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *Encoder) writeRaw(text string) {
	e.out = append(e.out, text...)
}

// openContainer starts an array, an object or a pointer's target. If it returns true, the caller must write
// the contents and call closeContainer.
func (e *Encoder) openContainer(bracket string) bool {
	if e.depth++; e.depth > maxDepth {
		e.setError(errors.New("the value is nested too deeply or is cyclic"))
	}
	e.writeRaw(bracket)
	return e.err == nil
}

func (e *Encoder) closeContainer(bracket string) {
	e.depth--
	e.writeRaw(bracket)
}

// writeSeparator writes a comma, except before the first element of an array or object.
func (e *Encoder) writeSeparator() {
	if last := e.out[len(e.out)-1]; last != '[' && last != '{' {
		e.out = append(e.out, ',')
	}
}

func (e *Encoder) writeName(name string) {
	e.writeSeparator()
	e.writeString(name)
	e.writeRaw(":")
}

func (e *Encoder) writeAny(value any) {
	switch value := value.(type) {
	case nil:
		e.writeRaw("null")
	case string:
		e.writeString(value)
	case Number:
		e.writeRaw(value.String())
	default:
		v := reflect.ValueOf(value)
		if t := reflect.TypeOf(value); t != e.lastType {
			e.lastType, e.lastWriter = t, e.getWriter(t)
		}
		(*e.lastWriter)(e, v)
	}
}

func (e *Encoder) getWriter(t reflect.Type) *writeFunc {
	return getOrBuild(e.cache, t, func(t reflect.Type) writeFunc {
		write := e.buildWriter(t)
		if !isNilable(t) || t == objectType {
			return write
		}
		return func(e *Encoder, v reflect.Value) {
			if v.IsNil() {
				e.writeRaw("null")
			} else {
				write(e, v)
			}
		}
	})
}

func (e *Encoder) buildWriter(t reflect.Type) writeFunc {
	switch {
	case e.partial[t]:
		return newPartialTypeWriter(t)
	case t == numberType:
		return writeNumber
	case t == jsonNumberType:
		return writeJSONNumber
	case t == objectType:
		return writeObject
	case implements[json.Marshaler](t), implements[encoding.TextMarshaler](t):
		// The method's output cannot be checked, so the type must not contain a partial type.
		if partial := e.findPartialType(t, map[reflect.Type]bool{}); partial != nil {
			return newPartialTypeWriter(partial)
		}
		if implements[json.Marshaler](t) {
			return writeMarshaler
		}
		return writeTextMarshaler
	case isBytes(t):
		return writeBytes
	}
	switch t.Kind() {
	case reflect.Bool:
		return writeBool
	case reflect.String:
		return func(e *Encoder, v reflect.Value) { e.writeString(v.String()) }
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return writeInt
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return writeUint
	case reflect.Float32, reflect.Float64:
		return writeFloat
	case reflect.Interface:
		return func(e *Encoder, v reflect.Value) { e.writeAny(v.Interface()) }
	case reflect.Pointer:
		return writePointer(e.getWriter(t.Elem()))
	case reflect.Slice, reflect.Array:
		return writeArray(e.getWriter(t.Elem()))
	case reflect.Struct:
		return e.buildStructWriter(t)
	case reflect.Map:
		if t.Key().Kind() == reflect.String {
			return writeMap(e.getWriter(t.Elem()))
		}
	}
	return newErrorWriter(fmt.Errorf("%v cannot be written as JSON", t))
}

// findPartialType returns a partial type that t contains, in exported fields or others, or nil.
func (e *Encoder) findPartialType(t reflect.Type, seen map[reflect.Type]bool) reflect.Type {
	if e.partial[t] && t.Size() > 0 { // struct{} also serves as a marker in unrelated types.
		return t
	}
	if seen[t] {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return e.findPartialType(t.Elem(), seen)
	case reflect.Struct:
		for i := range t.NumField() {
			if partial := e.findPartialType(t.Field(i).Type, seen); partial != nil {
				return partial
			}
		}
	}
	return nil
}

func newErrorWriter(err error) writeFunc {
	return func(e *Encoder, _ reflect.Value) { e.setError(err) }
}

func newPartialTypeWriter(t reflect.Type) writeFunc {
	name := "the record's struct"
	if t.Name() != "" {
		name = t.String()
	}
	return newErrorWriter(fmt.Errorf("%s contains only its declared fields, so emitting it would drop the others: "+
		"use field edits (Unchanged().Set), remove the declaration (read it as any), or emit a separate type", name))
}

func writePointer(write *writeFunc) writeFunc {
	return func(e *Encoder, v reflect.Value) {
		if e.openContainer("") {
			(*write)(e, v.Elem())
			e.closeContainer("")
		}
	}
}

func writeArray(write *writeFunc) writeFunc {
	return func(e *Encoder, v reflect.Value) {
		if !e.openContainer("[") {
			return
		}
		for i := range v.Len() {
			e.writeSeparator()
			(*write)(e, v.Index(i))
		}
		e.closeContainer("]")
	}
}

func writeObject(e *Encoder, v reflect.Value) {
	if !e.openContainer("{") {
		return
	}
	for _, member := range v.Interface().(Object) {
		e.writeName(member.Name)
		e.writeAny(member.Value)
	}
	e.closeContainer("}")
}

// writeMap sorts by key, so that the output is deterministic.
func writeMap(write *writeFunc) writeFunc {
	return func(e *Encoder, v reflect.Value) {
		if !e.openContainer("{") {
			return
		}
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			e.writeName(key.String())
			(*write)(e, v.MapIndex(key))
		}
		e.closeContainer("}")
	}
}

func (e *Encoder) buildStructWriter(t reflect.Type) writeFunc {
	fields, err := listFields(t)
	if err != nil {
		return newErrorWriter(err)
	}
	type fieldWriter struct {
		field
		label string // A comma, the name and a colon.
		kind  fieldKind
		write *writeFunc
	}
	writers := make([]fieldWriter, len(fields))
	for i, f := range fields {
		if e.partial[f.owner] {
			return newPartialTypeWriter(f.owner)
		}
		var label Encoder
		label.writeString(f.name)
		writers[i] = fieldWriter{f, "," + string(label.out) + ":", f.getKind(), e.getWriter(f.typ)}
		if f.quoted {
			writers[i].write = writeQuoted(writers[i].write)
		}
	}
	return func(e *Encoder, v reflect.Value) {
		start, base := len(e.out), getStructAddress(v)
		for i := range writers {
			f := &writers[i]
			if f.omitEmpty && isEmpty(v.FieldByIndex(f.index)) || f.omitZero && isZero(v.FieldByIndex(f.index)) {
				continue
			}
			e.out = append(e.out, f.label...)
			switch f.kind {
			case kindString:
				e.writeString(*(*string)(unsafe.Add(base, f.offset)))
			case kindAny:
				e.writeAny(*(*any)(unsafe.Add(base, f.offset)))
			case kindNumber:
				e.out = append(e.out, (*Number)(unsafe.Add(base, f.offset)).String()...)
			case kindInt64:
				e.out = strconv.AppendInt(e.out, *(*int64)(unsafe.Add(base, f.offset)), 10)
			default:
				(*f.write)(e, v.FieldByIndex(f.index))
			}
		}
		if len(e.out) == start {
			e.out = append(e.out, ',')
		}
		e.out[start] = '{' // Replaces the first comma.
		e.out = append(e.out, '}')
	}
}

// writeQuoted implements the tag option `string`: the value is JSON inside a string.
func writeQuoted(write *writeFunc) *writeFunc {
	return new(writeFunc(func(e *Encoder, v reflect.Value) {
		start := len(e.out)
		(*write)(e, v)
		if text := string(e.out[start:]); text != "null" {
			e.out = e.out[:start]
			e.writeString(text)
		}
	}))
}

func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice:
		return v.Len() == 0
	case reflect.Struct:
		return v.Type() == numberType && v.IsZero()
	}
	return v.IsZero()
}

func isZero(v reflect.Value) bool {
	if v.IsZero() {
		return true
	}
	custom, ok := v.Interface().(interface{ IsZero() bool })
	return ok && custom.IsZero()
}
