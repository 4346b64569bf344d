package wasmweir

import (
	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// Encoded is a record as its producer wrote it.
type Encoded struct {
	Topic string
	// Headers are in record order, including duplicate names.
	Headers []Header
	Value   []byte
}

// Header is the Name and Value of one header of an [Encoded] record. Value is nil only if the header is null.
type Header = guest.Header

// Header returns the value of the last header with that name, and whether there is one.
func (e Encoded) Header(name string) (value []byte, found bool) {
	for _, header := range e.Headers {
		if header.Name == name {
			value, found = header.Value, true
		}
	}
	return value, found
}

// Decoder registers the module as a decoder. decode returns a record's JSON values, usually one.
func Decoder[V, C any](decode func(record Encoded, config C) ([]V, error)) {
	registerModule("decoder", decode, func(config C) (guest.Module, error) {
		encoder := codec.NewEncoder(nil)
		var buffer []byte
		decodeBatch := func(topic string, records []guest.Encoded) []guest.Decoded {
			results := make([]guest.Decoded, len(records))
			for i, record := range records {
				results[i].Failure = guest.CatchFailure(func() error {
					values, err := decode(Encoded{topic, record.Headers, record.Value}, config)
					texts := make([]string, len(values))
					for n := 0; err == nil && n < len(values); n++ {
						buffer, err = encoder.Append(buffer[:0], values[n])
						texts[n] = string(buffer)
					}
					results[i].Values = texts
					return err
				})
			}
			return results
		}
		return guest.Module{Decode: decodeBatch}, nil
	})
}
