package wasmweir

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// Table is the name of a lookup table that the step lists in `tables`. V is the type of its rows, which are read by
// the same rules as a record:
//
//	customer, isFound, err := wasmweir.Table[Customer]("customers").Get(record.Value.CustomerID)
type Table[V any] string

// Get returns the row for key, which is a string, an integer or a [Number]. 42 and "42" are the same key.
func (t Table[V]) Get(key any) (row V, isFound bool, err error) {
	keyText, err := formatTableKey(key)
	if err != nil {
		return row, false, err
	}
	json, isFound, err := guest.GetRow(guest.SanitizeUTF8(string(t)), keyText)
	if !isFound {
		return row, false, err
	}
	if row, err = codec.Decode[V](json); err != nil {
		return row, false, fmt.Errorf("a row of the table %q: %w", string(t), err)
	}
	return row, true, nil
}

func formatTableKey(key any) (string, error) {
	if number, isNumber := key.(Number); isNumber {
		integer, fraction, _ := strings.Cut(number.String(), ".")
		if !strings.ContainsAny(integer, "eE") && strings.Trim(fraction, "0") == "" {
			if integer == "-0" {
				return "0", nil
			}
			return integer, nil
		}
	}
	switch value := reflect.ValueOf(key); {
	case value.CanInt():
		return strconv.FormatInt(value.Int(), 10), nil
	case value.CanUint():
		return strconv.FormatUint(value.Uint(), 10), nil
	case value.Kind() != reflect.String:
		return "", errors.New("a table key must be a string or an integer")
	case !utf8.ValidString(value.String()):
		return "", errors.New("a table key is not valid UTF-8")
	default:
		return value.String(), nil
	}
}
