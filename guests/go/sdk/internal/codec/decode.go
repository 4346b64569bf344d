package codec

import (
	"cmp"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"unsafe"
)

// readersByType maps a reflect.Type to the readFunc that a Decoder uses for it.
var readersByType sync.Map

// Decoder parses JSON texts into values of one type.
type Decoder struct {
	read    readFunc
	scanner scanner
}

// NewDecoder returns a decoder for t, or an error if that type is unsupported.
func NewDecoder(t reflect.Type) (*Decoder, error) {
	cached, isCached := readersByType.Load(t)
	if !isCached {
		builder := newReaderBuilder()
		if cached = *builder.getReader(t); builder.err != nil {
			return nil, builder.err
		}
		readersByType.Store(t, cached)
	}
	return &Decoder{read: cached.(readFunc)}, nil
}

// Decode parses text, which must contain one JSON value, into target, which points to a zero value of the type.
func (d *Decoder) Decode(text string, target unsafe.Pointer) error {
	d.scanner.reset(text)
	if m := d.read(&d.scanner, target); m != nil {
		return m
	}
	return nil
}

// Decode parses text, which must contain one JSON value.
func Decode[T any](text string) (value T, err error) {
	decoder, err := NewDecoder(reflect.TypeFor[T]())
	if err == nil {
		err = decoder.Decode(text, unsafe.Pointer(&value))
	}
	return value, err
}

// readFunc reads the next value into p, which points to a zero value of the type that it was built for.
type readFunc func(s *scanner, p unsafe.Pointer) *mismatch

type readerBuilder struct {
	cache map[reflect.Type]*readFunc
	err   error
}

func newReaderBuilder() readerBuilder {
	return readerBuilder{cache: map[reflect.Type]*readFunc{}}
}

func (r *readerBuilder) getReader(t reflect.Type) *readFunc {
	return getOrBuild(r.cache, t, func(t reflect.Type) readFunc {
		if isNilable(t) {
			return allowNull(r.buildReader(t))
		}
		return r.buildReader(t)
	})
}

func (r *readerBuilder) rejectType(err error) readFunc {
	r.err = cmp.Or(r.err, err)
	return nil
}

func (r *readerBuilder) buildReader(t reflect.Type) readFunc {
	switch {
	case t == numberType:
		return readNumber(t, func(text string) (Number, error) { return Number{text: text}, nil })
	case t == jsonNumberType:
		return readNumber(t, func(text string) (string, error) { return text, nil })
	case t == objectType:
		return readObject
	case implements[json.Unmarshaler](t):
		return readUnmarshaler(t)
	case implements[encoding.TextUnmarshaler](t):
		return readText(t, func(p unsafe.Pointer, text string) error {
			return reflect.NewAt(t, p).Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
		})
	case isBytes(t):
		return readText(t, func(p unsafe.Pointer, text string) (err error) {
			*(*[]byte)(p), err = base64.StdEncoding.DecodeString(text)
			return err
		})
	}
	switch t.Kind() {
	case reflect.Bool:
		return readBool
	case reflect.String:
		return readString
	case reflect.Int:
		return readInt[int](t)
	case reflect.Int8:
		return readInt[int8](t)
	case reflect.Int16:
		return readInt[int16](t)
	case reflect.Int32:
		return readInt[int32](t)
	case reflect.Int64:
		return readInt[int64](t)
	case reflect.Uint:
		return readUint[uint](t)
	case reflect.Uint8:
		return readUint[uint8](t)
	case reflect.Uint16:
		return readUint[uint16](t)
	case reflect.Uint32:
		return readUint[uint32](t)
	case reflect.Uint64:
		return readUint[uint64](t)
	case reflect.Float32:
		return readFloat[float32](t)
	case reflect.Float64:
		return readFloat[float64](t)
	case reflect.Pointer:
		return r.buildPointerReader(t)
	case reflect.Slice:
		return r.buildSliceReader(t)
	case reflect.Array:
		return r.buildArrayReader(t)
	case reflect.Struct:
		return r.buildStructReader(t)
	case reflect.Map:
		if t.Key().Kind() == reflect.String {
			return r.buildMapReader(t)
		}
	case reflect.Interface:
		if t.NumMethod() == 0 {
			return readAny
		}
	}
	return r.rejectType(fmt.Errorf("%v cannot be read from JSON", t))
}

func (r *readerBuilder) buildPointerReader(t reflect.Type) readFunc {
	elem := t.Elem()
	read := r.getReader(elem)
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		target := reflect.New(elem).UnsafePointer()
		*(*unsafe.Pointer)(p) = target
		return (*read)(s, target)
	}
}

func (r *readerBuilder) buildSliceReader(t reflect.Type) readFunc {
	read := r.getReader(t.Elem())
	empty := reflect.MakeSlice(t, 0, 0)
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		if s.peek() != '[' {
			return s.newTypeMismatch("an array")
		}
		items := reflect.NewAt(t, p).Elem()
		items.Set(empty)
		s.skipDelimiter()
		for i := 0; s.hasNext(); i++ {
			items.Grow(1)
			items.SetLen(i + 1)
			if m := (*read)(s, unsafe.Pointer(items.Index(i).UnsafeAddr())); m != nil {
				return m.withPathPrefix("[" + strconv.Itoa(i) + "]")
			}
		}
		return nil
	}
}

func (r *readerBuilder) buildArrayReader(t reflect.Type) readFunc {
	sliceType := reflect.SliceOf(t.Elem())
	read := r.buildSliceReader(sliceType)
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		items := reflect.New(sliceType)
		if m := read(s, items.UnsafePointer()); m != nil {
			return m
		}
		if items.Elem().Len() != t.Len() {
			return newValueMismatch(t)
		}
		reflect.Copy(reflect.NewAt(t, p).Elem(), items.Elem())
		return nil
	}
}

func (r *readerBuilder) buildMapReader(t reflect.Type) readFunc {
	read := r.getReader(t.Elem())
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		if s.peek() != '{' {
			return s.newTypeMismatch("an object")
		}
		entries := reflect.MakeMap(t)
		reflect.NewAt(t, p).Elem().Set(entries)
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem())
		var memberResults Object
		for s.skipDelimiter(); s.hasNext(); {
			name := s.readName()
			value.Elem().SetZero()
			if m := s.readMember(*read, value.UnsafePointer()); m != nil {
				memberResults = append(memberResults, Member{name, m})
			} else if memberResults != nil {
				memberResults = append(memberResults, Member{name, nil})
			}
			key.SetString(name)
			entries.SetMapIndex(key, value.Elem())
		}
		return findLastMismatch(memberResults)
	}
}

// findLastMismatch returns the last mismatch that is not overridden by a later member of the same name.
func findLastMismatch(members Object) *mismatch {
	replaced := map[string]bool{}
	for i := len(members) - 1; i >= 0; i-- {
		if m, ok := members[i].Value.(*mismatch); ok && !replaced[members[i].Name] {
			return m.withPathPrefix(".*") // Map keys are record data and must not appear in errors.
		}
		replaced[members[i].Name] = true
	}
	return nil
}

func (r *readerBuilder) buildStructReader(t reflect.Type) readFunc {
	fields, err := listFields(t)
	if err != nil {
		return r.rejectType(err)
	}
	fieldReaders := make([]readFunc, len(fields))
	initialResults := make([]*mismatch, len(fields))
	for i, f := range fields {
		if !f.named {
			return r.rejectType(fmt.Errorf("field %s of %v needs a json tag with its name, because names are matched exactly", f.name, t))
		}
		fieldReaders[i], initialResults[i] = r.buildFieldReader(f), errMissing
	}
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		if s.peek() != '{' {
			return s.newTypeMismatch("an object")
		}
		base := len(s.fieldResults)
		s.fieldResults = append(s.fieldResults, initialResults...)
		for s.skipDelimiter(); s.hasNext(); {
			name := s.readName()
			i := 0
			for i < len(fields) && fields[i].name != name {
				i++
			}
			if i == len(fields) {
				s.skipFrom(s.pos)
				continue
			}
			target := unsafe.Add(p, fields[i].offset)
			if s.fieldResults[base+i] != errMissing {
				reflect.NewAt(fields[i].typ, target).Elem().SetZero() // A duplicate name replaces the value without merging.
			}
			result := s.readMember(fieldReaders[i], target)
			s.fieldResults[base+i] = result
		}
		results := s.fieldResults[base:]
		s.fieldResults = s.fieldResults[:base]
		for i, m := range results {
			if m != nil && (m != errMissing || !fields[i].isOptional()) {
				return m.withPathPrefix(formatPathSegment(fields[i].name))
			}
		}
		return nil
	}
}

func (r *readerBuilder) buildFieldReader(f field) readFunc {
	slot := r.getReader(f.typ)
	read := *slot
	if read == nil { // The type is recursive and its reader is still being built.
		read = func(s *scanner, p unsafe.Pointer) *mismatch { return (*slot)(s, p) }
	}
	if f.quoted {
		read = readQuoted(f.typ, read)
	}
	if f.isOptional() {
		read = allowNull(read)
	}
	return read
}

// readMember reads a member's value. It skips the rest of the value after a mismatch, because a later
// duplicate name may override it.
func (s *scanner) readMember(read readFunc, p unsafe.Pointer) *mismatch {
	start := s.pos
	m := read(s, p)
	if m != nil {
		s.skipFrom(start)
	}
	return m
}
