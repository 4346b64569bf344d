// Package codec converts between JSON and the user's types, with functions that it builds once per type.
//
// encoding/json would interpret records differently from the host: it matches keys case-insensitively and
// merges duplicate objects. It also rounds numbers and reorders members.
package codec

import (
	"errors"
	"strconv"
)

// Number is a JSON number that keeps its text. Its zero value is 0.
type Number struct {
	_    [0]func() // Forbids ==, which would distinguish 1 from 1.0.
	text string
}

// Float64 returns the nearest float64, which is infinite for a number such as 1e400.
func (n Number) Float64() float64 {
	// With at most 15 digits, the digits and the power of ten are both exact, so one division rounds correctly.
	if text := n.text; len(text) <= 15 {
		digits, divisor, i := int64(0), int64(1), 0
		for ; i < len(text) && text[i]-'0' <= 9; i++ {
			digits = digits*10 + int64(text[i]-'0')
		}
		if i < len(text) && text[i] == '.' {
			for i++; i < len(text) && text[i]-'0' <= 9; i++ {
				digits, divisor = digits*10+int64(text[i]-'0'), divisor*10
			}
		}
		if i == len(text) {
			return float64(digits) / float64(divisor)
		}
	}
	f, _ := strconv.ParseFloat(n.String(), 64)
	return f
}

// Int64 returns the exact value, or an error unless the text is an integer in the range of int64.
func (n Number) Int64() (int64, error) {
	i, err := strconv.ParseInt(n.String(), 10, 64)
	if err != nil {
		return 0, errors.New("the number is not an integer that fits int64")
	}
	return i, nil
}

// String returns the number's source text.
func (n Number) String() string {
	if n.text == "" {
		return "0"
	}
	return n.text
}

// MarshalJSON lets encoding/json write the number too.
func (n Number) MarshalJSON() ([]byte, error) {
	return []byte(n.String()), nil
}

// Object is a JSON object that keeps the order of its members.
type Object []Member

// Member is one name and value of an Object.
type Member struct {
	Name  string
	Value any
}

// Get returns the named member's value, or nil.
func (o Object) Get(name string) any {
	if i := o.findIndex(name); i >= 0 {
		return o[i].Value
	}
	return nil
}

// Set replaces the named member's value, or adds the member at the end.
func (o *Object) Set(name string, value any) {
	if i := o.findIndex(name); i >= 0 {
		(*o)[i].Value = value
		return
	}
	*o = append(*o, Member{name, value})
}

// MarshalJSON lets encoding/json write the object too.
func (o Object) MarshalJSON() ([]byte, error) {
	return NewEncoder(nil).Append(nil, o)
}

func (o Object) findIndex(name string) int {
	for i := range o {
		if o[i].Name == name {
			return i
		}
	}
	return -1
}
