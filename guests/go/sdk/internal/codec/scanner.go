package codec

import (
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// scanner tokenizes valid JSON without checking syntax. Strings without escapes share the text's memory.
type scanner struct {
	text string
	pos  int
	// The decode result of each field of the structs being read, innermost struct last.
	fieldResults []*mismatch
	// The storage of allocateString.
	slab          *[slabLength]string
	slabFreeCount int
}

const slabLength = 32

// reset starts to scan text, and keeps the allocated storage.
func (s *scanner) reset(text string) {
	s.text, s.pos, s.fieldResults = text, 0, s.fieldResults[:0]
}

// hasNext reports whether the current array or object has another element. If not, it consumes the closing
// bracket.
func (s *scanner) hasNext() bool {
	switch s.peek() {
	case ']', '}':
		s.pos++
		return false
	case ',':
		s.pos++
	}
	return true
}

// skipFrom advances past the value at offset start, even if it is partly read.
func (s *scanner) skipFrom(start int) {
	s.pos = start
	for depth := 0; ; {
		switch s.peek() {
		case '"':
			s.readRawString()
		case '{', '[':
			depth++
			s.pos++
		case '}', ']':
			depth--
			s.pos++
		case ',', ':':
			s.pos++
		default:
			s.readLiteral()
		}
		if depth == 0 {
			return
		}
	}
}

// peek returns the first byte of the next token.
func (s *scanner) peek() byte {
	for s.text[s.pos] <= ' ' {
		s.pos++
	}
	return s.text[s.pos]
}

func (s *scanner) skipDelimiter() {
	s.peek()
	s.pos++
}

func (s *scanner) isAtNumber() bool {
	c := s.peek()
	return c == '-' || '0' <= c && c <= '9'
}

// consumeNull consumes the next token if it is null, and reports whether it was.
func (s *scanner) consumeNull() bool {
	if s.peek() != 'n' {
		return false
	}
	s.pos += len("null")
	return true
}

// readLiteral consumes a number, true, false or null.
func (s *scanner) readLiteral() string {
	rest := s.text[s.pos:]
	n := 0
	for n < len(rest) && rest[n] > ' ' && rest[n] != ',' && rest[n] != '}' && rest[n] != ']' {
		n++
	}
	s.pos += n
	return rest[:n]
}

// readName consumes a member's name and its colon.
func (s *scanner) readName() string {
	s.peek()
	name := s.readString()
	s.skipDelimiter()
	return name
}

func (s *scanner) readString() string {
	body, escaped := s.readRawString()
	if escaped {
		return unescapeString(body)
	}
	return body
}

func (s *scanner) readRawString() (body string, escaped bool) {
	rest := s.text[s.pos+1:]
	n := 0
	for ; rest[n] != '"'; n++ {
		if rest[n] == '\\' {
			escaped = true
			n++
		}
	}
	s.pos += n + 2
	return rest[:n], escaped
}

var unescaped = [...]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

func unescapeString(body string) string {
	out := make([]byte, 0, len(body))
	for i := 0; i < len(body); {
		switch {
		case body[i] != '\\':
			out = append(out, body[i])
			i++
		case body[i+1] != 'u':
			out = append(out, unescaped[body[i+1]])
			i += 2
		default:
			r := parseCodeUnit(body[i:])
			i += 6
			if utf16.IsSurrogate(r) {
				if pair := utf16.DecodeRune(r, parseCodeUnit(body[i:])); pair != utf8.RuneError {
					r = pair
					i += 6
				}
			}
			out = utf8.AppendRune(out, r)
		}
	}
	return string(out)
}

// parseCodeUnit parses the \uXXXX escape at the start of text, or returns 0 if there is none.
func parseCodeUnit(text string) rune {
	if len(text) < 6 || text[:2] != `\u` {
		return 0
	}
	unit, _ := strconv.ParseUint(text[2:6], 16, 16)
	return rune(unit)
}

// readAny consumes any value, as an Object, []any, Number, string, bool or nil.
func (s *scanner) readAny() any {
	switch s.peek() {
	case '{':
		return s.readObject()
	case '[':
		items := []any{}
		for s.skipDelimiter(); s.hasNext(); {
			items = append(items, s.readAny())
		}
		return items
	case '"':
		return s.boxText("", s.readString())
	case 't', 'f':
		return s.readLiteral() == "true"
	}
	if s.consumeNull() {
		return nil
	}
	return s.boxText(Number{}, s.readLiteral())
}

func (s *scanner) readObject() Object {
	// Above this member count, an index avoids a quadratic search for duplicate names.
	const maxLinearSearch = 32
	object := Object{}
	var index map[string]int
	for s.skipDelimiter(); s.hasNext(); {
		name, value := s.readName(), s.readAny()
		if len(object) < maxLinearSearch {
			object.Set(name, value)
			continue
		}
		if index == nil {
			index = map[string]int{}
			for i, member := range object {
				index[member.Name] = i
			}
		}
		if i, isDuplicate := index[name]; isDuplicate {
			object[i].Value = value
		} else {
			index[name] = len(object)
			object = append(object, Member{name, value})
		}
	}
	return object
}
