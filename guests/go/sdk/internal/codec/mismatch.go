package codec

import (
	"cmp"
	"reflect"
	"strings"
)

// mismatch is the error for a JSON value that does not match its Go type. It never quotes the value.
type mismatch struct {
	path   string
	reason string
}

var errMissing = &mismatch{reason: "is missing"}

func (m *mismatch) Error() string {
	return cmp.Or(strings.TrimPrefix(m.path, "."), "the value") + " " + m.reason
}

func (m *mismatch) withPathPrefix(segment string) *mismatch {
	return &mismatch{segment + m.path, m.reason}
}

func (s *scanner) newTypeMismatch(expected string) *mismatch {
	found := "a number"
	switch s.peek() {
	case '{':
		found = "an object"
	case '[':
		found = "an array"
	case '"':
		found = "a string"
	case 't', 'f':
		found = "a boolean"
	case 'n':
		found = "null"
	}
	return &mismatch{reason: "is " + found + ", not " + expected}
}

func newValueMismatch(t reflect.Type) *mismatch {
	return &mismatch{reason: "is not a valid " + t.String()}
}
