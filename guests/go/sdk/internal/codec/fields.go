package codec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

var (
	numberType     = reflect.TypeFor[Number]()
	jsonNumberType = reflect.TypeFor[json.Number]()
	objectType     = reflect.TypeFor[Object]()
)

// field is a struct field as its json tag describes it.
type field struct {
	name      string
	typ       reflect.Type
	owner     reflect.Type // The struct that declares it, which may be an embedded one.
	index     []int
	offset    uintptr
	named     bool // The tag specifies the name.
	omitEmpty bool
	omitZero  bool
	quoted    bool
}

// listFields returns the JSON fields of struct t in declaration order, with embedded structs inlined.
func listFields(t reflect.Type) ([]field, error) {
	all, err := flattenFields(t)
	if err != nil {
		return nil, err
	}
	var visible []field
	for _, f := range all {
		if slices.ContainsFunc(all, func(g field) bool { return g.name == f.name && len(g.index) < len(f.index) }) {
			continue
		}
		if slices.ContainsFunc(visible, func(g field) bool { return g.name == f.name }) {
			return nil, fmt.Errorf("%v has two fields named %q", t, f.name)
		}
		visible = append(visible, f)
	}
	return visible, nil
}

func flattenFields(t reflect.Type) ([]field, error) {
	var fields []field
	for i := range t.NumField() {
		declared := t.Field(i)
		tag := declared.Tag.Get("json")
		parts := strings.Split(tag, ",")
		name, options := parts[0], parts[1:]
		inline := declared.Anonymous && name == "" && derefType(declared.Type).Kind() == reflect.Struct
		switch {
		case tag == "-":
		case inline && declared.Type.Kind() == reflect.Pointer:
			return nil, fmt.Errorf("%v embeds the pointer %v: embed the struct itself", t, declared.Type)
		case inline:
			inner, err := flattenFields(declared.Type)
			if err != nil {
				return nil, err
			}
			for _, f := range inner {
				f.index = append([]int{i}, f.index...)
				f.offset += declared.Offset
				fields = append(fields, f)
			}
		case declared.IsExported():
			f := field{
				name:      name,
				typ:       declared.Type,
				owner:     t,
				index:     []int{i},
				offset:    declared.Offset,
				named:     name != "",
				omitEmpty: slices.Contains(options, "omitempty"),
				omitZero:  slices.Contains(options, "omitzero"),
				quoted:    slices.Contains(options, "string"),
			}
			if !f.named {
				f.name = declared.Name
			}
			fields = append(fields, f)
		}
	}
	return fields, nil
}

// fieldKind identifies the field types that are read and written by address, without reflection.
type fieldKind uint8

const (
	kindOther = iota
	kindString
	kindStringPointer
	kindAny
	kindNumber
	kindBool
	kindInt64
	kindFloat64
	// Only inner nodes of a batch's tree have these kinds.
	kindStruct
	kindStructPointer
)

func (f field) getKind() fieldKind {
	if f.quoted {
		return kindOther
	}
	switch f.typ {
	case reflect.TypeFor[string]():
		return kindString
	case reflect.TypeFor[*string]():
		return kindStringPointer
	case reflect.TypeFor[any]():
		return kindAny
	case numberType:
		return kindNumber
	case reflect.TypeFor[bool]():
		return kindBool
	case reflect.TypeFor[int64](), reflect.TypeFor[int]():
		if f.typ.Bits() == 64 {
			return kindInt64
		}
	case reflect.TypeFor[float64]():
		return kindFloat64
	}
	return kindOther
}

// isOptional reports whether the field may be absent or null.
func (f field) isOptional() bool {
	return f.omitEmpty || f.omitZero || isNilable(f.typ)
}

func isNilable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return true
	}
	return false
}

func derefType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// implements reports whether t or *t implements I.
func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// isDecodedByField reports whether decoding t keeps only the object members that its fields name.
func isDecodedByField(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != numberType &&
		!implements[json.Unmarshaler](t) && !implements[encoding.TextUnmarshaler](t)
}

// IsCopyEquivalent reports whether copying a value of t has the same result as encoding and decoding it: t shares no
// mutable memory, and JSON has all of it.
func IsCopyEquivalent(t reflect.Type) bool {
	if t == numberType {
		return true
	}
	if t == jsonNumberType || implements[json.Marshaler](t) || implements[json.Unmarshaler](t) ||
		implements[encoding.TextMarshaler](t) || implements[encoding.TextUnmarshaler](t) {
		return false
	}
	if kind := t.Kind(); kind != reflect.Struct {
		return kind == reflect.String || reflect.Bool <= kind && kind <= reflect.Float64
	}
	fields, _ := listFields(t)
	return len(fields) == t.NumField() && !slices.ContainsFunc(fields, func(f field) bool {
		return f.owner != t || f.isOptional() || !IsCopyEquivalent(f.typ)
	})
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[byte]()
}

// getOrBuild returns the cached function for t, building it if necessary. A recursive type receives its own
// slot, which is filled before the function is first called.
func getOrBuild[F any](cache map[reflect.Type]*F, t reflect.Type, build func(reflect.Type) F) *F {
	slot := cache[t]
	if slot == nil {
		slot = new(F)
		cache[t] = slot
		*slot = build(t)
	}
	return slot
}
