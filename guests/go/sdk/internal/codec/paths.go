package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

var envelopeFields = []string{"key", "headers", "topic", "partition", "offset", "timestamp", "value"}

// Projection is the part of the envelope that a record type reads.
type Projection struct {
	Paths []string
	// Partial is the set of struct types inside the value. Each drops the members that it does not declare.
	Partial map[reflect.Type]bool
}

// InferProjection derives the paths from the json tags of t, which NewSlotReader must have accepted.
func InferProjection(t reflect.Type) (Projection, error) {
	if t = derefType(t); !isDecodedByField(t) {
		return Projection{}, fmt.Errorf("the record type %v must be a plain struct, such as wasmweir.Record[V]", t)
	}
	projection := Projection{Paths: []string{}, Partial: map[reflect.Type]bool{}}
	fields, _ := listFields(t)
	for _, f := range fields {
		if !slices.Contains(envelopeFields, f.name) {
			return Projection{}, fmt.Errorf("%q is not an envelope field (expected one of %s): "+
				"put the value's fields in a struct tagged `json:\"value\"`",
				f.name, strings.Join(envelopeFields, ", "))
		}
		projection.addPaths(f.name, f.typ, nil)
		if f.name == "value" {
			projection.markPartial(f.typ, map[reflect.Type]bool{})
		}
	}
	return projection, nil
}

// addPaths recurses into structs and declares any other type as one path, because paths have no wildcard.
func (p *Projection) addPaths(path string, t reflect.Type, ancestors []reflect.Type) {
	var fields []field
	if t = derefType(t); isDecodedByField(t) && !slices.Contains(ancestors, t) {
		fields, _ = listFields(t)
	}
	needsEscape := func(f field) bool { return strings.ContainsAny(f.name, `"\`) }
	if len(fields) == 0 || slices.ContainsFunc(fields, needsEscape) {
		p.Paths = append(p.Paths, path)
		return
	}
	for _, f := range fields {
		p.addPaths(path+formatPathSegment(f.name), f.typ, append(ancestors, t))
	}
}

func (p *Projection) markPartial(t reflect.Type, seen map[reflect.Type]bool) {
	if seen[t] || t == objectType {
		return
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		p.markPartial(t.Elem(), seen)
	case reflect.Struct:
		if !isDecodedByField(t) {
			return
		}
		p.Partial[t] = true
		fields, _ := listFields(t)
		for _, f := range fields {
			p.Partial[f.owner] = true
			p.markPartial(f.typ, seen)
		}
	}
}

// formatPathSegment returns the path suffix that selects the member name.
func formatPathSegment(name string) string {
	for i, c := range name {
		letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (i == 0 || c < '0' || c > '9') {
			return `["` + name + `"]`
		}
	}
	return "." + name
}
