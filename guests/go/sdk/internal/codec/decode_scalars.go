package codec

import (
	"encoding/json"
	"reflect"
	"strconv"
	"unsafe"
)

func allowNull(read readFunc) readFunc {
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		if s.consumeNull() {
			return nil
		}
		return read(s, p)
	}
}

func readAny(s *scanner, p unsafe.Pointer) *mismatch {
	*(*any)(p) = s.readAny()
	return nil
}

func readObject(s *scanner, p unsafe.Pointer) *mismatch {
	if s.peek() != '{' {
		return s.newTypeMismatch("an object")
	}
	*(*Object)(p) = s.readObject()
	return nil
}

func readBool(s *scanner, p unsafe.Pointer) *mismatch {
	if c := s.peek(); c != 't' && c != 'f' {
		return s.newTypeMismatch("a boolean")
	}
	*(*bool)(p) = s.readLiteral() == "true"
	return nil
}

func readString(s *scanner, p unsafe.Pointer) *mismatch {
	if s.peek() != '"' {
		return s.newTypeMismatch("a string")
	}
	*(*string)(p) = s.readString()
	return nil
}

func readNumber[T any](t reflect.Type, parse func(string) (T, error)) readFunc {
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		if !s.isAtNumber() {
			return s.newTypeMismatch("a number")
		}
		value, err := parse(s.readLiteral())
		if err != nil {
			return newValueMismatch(t)
		}
		*(*T)(p) = value
		return nil
	}
}

func readInt[T int | int8 | int16 | int32 | int64](t reflect.Type) readFunc {
	bits := t.Bits()
	return readNumber(t, func(text string) (T, error) {
		n, err := strconv.ParseInt(text, 10, bits)
		return T(n), err
	})
}

func readUint[T uint | uint8 | uint16 | uint32 | uint64](t reflect.Type) readFunc {
	bits := t.Bits()
	return readNumber(t, func(text string) (T, error) {
		n, err := strconv.ParseUint(text, 10, bits)
		return T(n), err
	})
}

func readFloat[T float32 | float64](t reflect.Type) readFunc {
	bits := t.Bits()
	return readNumber(t, func(text string) (T, error) {
		n, err := strconv.ParseFloat(text, bits)
		return T(n), err
	})
}

// readText reads a string and calls parse. It discards the error from parse, which usually quotes record
// data.
func readText(t reflect.Type, parse func(p unsafe.Pointer, text string) error) readFunc {
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		if s.peek() != '"' {
			return s.newTypeMismatch("a string")
		}
		if parse(p, s.readString()) != nil {
			return newValueMismatch(t)
		}
		return nil
	}
}

// readQuoted implements the tag option `string`: the value is JSON inside a string.
func readQuoted(t reflect.Type, read readFunc) readFunc {
	return readText(t, func(p unsafe.Pointer, text string) error {
		if !json.Valid([]byte(text)) || read(&scanner{text: text}, p) != nil {
			return strconv.ErrSyntax
		}
		return nil
	})
}

func readUnmarshaler(t reflect.Type) readFunc {
	return func(s *scanner, p unsafe.Pointer) *mismatch {
		// By convention UnmarshalJSON ignores null, which would silently produce a zero value.
		if s.peek() == 'n' {
			return s.newTypeMismatch("a " + t.String())
		}
		start := s.pos
		s.skipFrom(start)
		if reflect.NewAt(t, p).Interface().(json.Unmarshaler).UnmarshalJSON([]byte(s.text[start:s.pos])) != nil {
			return newValueMismatch(t)
		}
		return nil
	}
}
