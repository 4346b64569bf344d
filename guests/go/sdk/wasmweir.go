// Package wasmweir turns one function of one record into a wasmweir module.
//
// Call [Filter], [Mapper], [Processor] or [Decoder] from func init. An error or a panic fails only that record.
//
// The function's record type is a struct shaped like the envelope, with only the fields that it needs.
// Its json tags are the paths that the host passes to the module:
//
//	type Record struct {
//		Value struct {
//			Amount float64 `json:"amount"`
//		} `json:"value"`
//	}
//
// Names match exactly, and the last duplicate name wins. A field must be present and not null,
// unless it can be nil or is tagged omitempty or omitzero.
//
// The config type is read by the same rules from the step's config table; struct{} takes none.
// If it has a method Validate() error, an error from it prevents the module from loading.
package wasmweir

import (
	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// Record is the whole envelope around a value of type V. Record[any] reads everything.
type Record[V any] struct {
	// Key is a string or nil, or any JSON value if the source has a key_decoder.
	Key       any                `json:"key"`
	Headers   map[string]*string `json:"headers"`
	Topic     string             `json:"topic"`
	Partition int32              `json:"partition"`
	Offset    int64              `json:"offset"`
	// Timestamp is in RFC 3339 form.
	Timestamp *string `json:"timestamp"`
	// Value is null for a tombstone, so V must be nilable to receive one.
	Value V `json:"value"`
}

// Number is a JSON number that is encoded as its source text. Compute with its Float64 or Int64.
// A number in a field of type any is a Number.
type Number = codec.Number

// Object is a JSON object that keeps the order of its members. It has Get and Set.
// An object in a field of type any is an Object.
type Object = codec.Object

// Member is one Name and Value of an [Object].
type Member = codec.Member

// HMACSHA256 returns the keyed hash of text, in lowercase hex.
func HMACSHA256(secret, text string) string {
	return guest.HMACSHA256(secret, text)
}

// SHA256 returns the hash of text, in lowercase hex.
func SHA256(text string) string {
	return guest.SHA256(text)
}
