package codec

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"
)

var shortEscapes = [...]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

func (e *Encoder) writeString(text string) {
	const hex = "0123456789abcdef"
	out := append(e.out, '"')
	var bits byte
	start := 0
	for i := range len(text) {
		c := text[i]
		bits |= c
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		out = append(out, text[start:i]...)
		start = i + 1
		if short := shortEscapes[c]; short != 0 {
			out = append(out, '\\', short)
		} else {
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	e.out = append(append(out, text[start:]...), '"')
	if bits >= utf8.RuneSelf && !utf8.ValidString(text) {
		e.setError(errors.New("a string is not valid UTF-8"))
	}
}

func writeBool(e *Encoder, v reflect.Value) {
	e.out = strconv.AppendBool(e.out, v.Bool())
}

func writeInt(e *Encoder, v reflect.Value) {
	e.out = strconv.AppendInt(e.out, v.Int(), 10)
}

func writeUint(e *Encoder, v reflect.Value) {
	e.out = strconv.AppendUint(e.out, v.Uint(), 10)
}

func writeFloat(e *Encoder, v reflect.Value) {
	f := v.Float()
	if math.IsNaN(f) || math.IsInf(f, 0) {
		e.setError(errors.New("JSON has no NaN or infinity"))
	}
	format := byte('f')
	if magnitude := math.Abs(f); magnitude != 0 && (magnitude < 1e-6 || magnitude >= 1e21) {
		format = 'e'
	}
	e.out = strconv.AppendFloat(e.out, f, format, -1, v.Type().Bits())
}

func writeNumber(e *Encoder, v reflect.Value) {
	// Reads the field in place: v.Interface would allocate.
	e.writeRaw(Number{text: v.Field(1).String()}.String())
}

func writeJSONNumber(e *Encoder, v reflect.Value) {
	text := cmp.Or(v.String(), "0")
	if s := (scanner{text: text}); !json.Valid([]byte(text)) || !s.isAtNumber() || s.readLiteral() != text {
		e.setError(errors.New("a json.Number is not a number"))
	}
	e.writeRaw(text)
}

func writeBytes(e *Encoder, v reflect.Value) {
	e.writeRaw(`"`)
	e.out = base64.StdEncoding.AppendEncode(e.out, v.Bytes())
	e.writeRaw(`"`)
}

func writeMarshaler(e *Encoder, v reflect.Value) {
	text, err := getReceiver(v).(json.Marshaler).MarshalJSON()
	out := bytes.NewBuffer(e.out)
	if err != nil || !utf8.Valid(text) || json.Compact(out, text) != nil {
		e.setError(fmt.Errorf("MarshalJSON of %v failed or returned invalid JSON", v.Type()))
		return
	}
	e.out = out.Bytes()
}

func writeTextMarshaler(e *Encoder, v reflect.Value) {
	text, err := getReceiver(v).(encoding.TextMarshaler).MarshalText()
	if err != nil {
		e.setError(fmt.Errorf("MarshalText of %v failed", v.Type()))
	}
	e.writeString(string(text))
}

// getReceiver returns a pointer to v or to a copy of v. Its method set includes value and pointer receivers.
func getReceiver(v reflect.Value) any {
	if v.CanAddr() {
		return v.Addr().Interface()
	}
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer.Interface()
}
