package main

import (
	"errors"
	"strings"

	"wasmweir"
)

// Config is the step's config table.
type Config struct{}

// decodePairs parses text such as "id=7;status=paid". Invalid UTF-8 in a result fails the record.
func decodePairs(record wasmweir.Encoded, _ Config) ([]wasmweir.Object, error) {
	var fields wasmweir.Object
	for part := range strings.SplitSeq(string(record.Value), ";") {
		name, value, found := strings.Cut(part, "=")
		if !found {
			return nil, errors.New(`a part has no "="`)
		}
		fields.Set(name, value)
	}
	return []wasmweir.Object{fields}, nil
}

func init() { wasmweir.Decoder(decodePairs) }

// main never runs: the host calls the function that init registers.
func main() {}
