package main

import (
	"errors"
	"strings"
	"unicode/utf8"

	"wasmweir"
)

type Line struct {
	Topic string `json:"topic"`
	Line  string `json:"line"`
}

func decodeLines(record wasmweir.Encoded, _ struct{}) ([]Line, error) {
	if _, found := record.Header("fail"); found {
		return nil, errors.New("asked to fail")
	}
	if !utf8.Valid(record.Value) {
		return nil, errors.New("the value is not UTF-8")
	}
	var lines []Line
	for line := range strings.SplitSeq(string(record.Value), "\n") {
		if line != "" {
			lines = append(lines, Line{record.Topic, line})
		}
	}
	return lines, nil
}

func init() { wasmweir.Decoder(decodeLines) }

func main() {}
