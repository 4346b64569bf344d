package tests

import (
	"errors"
	"testing"
	"time"

	"wasmweir"
	"wasmweir/internal/guest"
)

type tree struct {
	Name string `json:"name"`
	Next *tree  `json:"next"`
}

type base struct {
	ID string `json:"id"`
}

func TestInfersPathsFromTags(t *testing.T) {
	type record struct {
		Key     *string `json:"key"`
		Headers struct {
			Type string `json:"content-type"`
			Dots string `json:"a.b"`
		} `json:"headers"`
		Value *struct {
			base
			Amount  wasmweir.Number `json:"amount,omitempty"`
			At      time.Time       `json:"at"`
			Items   []base          `json:"items"`
			Tree    tree            `json:"tree"`
			Skipped int             `json:"-"`
		} `json:"value"`
	}
	paths, errorMessage := loadModule("{}", keepAll[record, emptyStruct])
	assertEqual(t, errorMessage, "")
	assertEqual(t, paths, []string{
		"key", `headers["content-type"]`, `headers["a.b"]`,
		"value.id", "value.amount", "value.at", "value.items", "value.tree.name", "value.tree.next",
	})
}

func TestDeclaresEachEnvelopeField(t *testing.T) {
	paths, _ := loadModule("{}", keepAll[wasmweir.Record[any], emptyStruct])
	assertEqual(t, paths, []string{"key", "headers", "topic", "partition", "offset", "timestamp", "value"})
	paths, _ = loadModule("{}", keepAll[wasmweir.Record[base], emptyStruct])
	assertEqual(t, paths, []string{"key", "headers", "topic", "partition", "offset", "timestamp", "value.id"})
	paths, _ = loadModule("{}", keepAll[emptyStruct, emptyStruct])
	assertEqual(t, paths, []string{})
}

func TestInitRejectsInvalidRegistrationOrConfig(t *testing.T) {
	for expected, register := range map[string]func(){
		"func main never runs":          func() {},
		"exactly one":                   func() { keepAll[emptyStruct, emptyStruct](); keepAll[emptyStruct, emptyStruct]() },
		`"id" is not an envelope field`: keepAll[base, emptyStruct],
		"must be a plain struct":        keepAll[string, emptyStruct],
		"needs a json tag":              keepAll[valueRecord[struct{ Amount int }], emptyStruct],
		"chan int cannot be read":       keepAll[valueRecord[chan int], emptyStruct],
		"embed the struct itself":       keepAll[valueRecord[struct{ *base }], emptyStruct],
		"config: id is missing":         keepAll[emptyStruct, base],
		"config: min must be over":      keepAll[emptyStruct, limits],
	} {
		_, errorMessage := loadModule(`{"min":0}`, register)
		assertContains(t, errorMessage, expected)
	}
}

type limits struct {
	Min int `json:"min"`
}

func (l *limits) Validate() error {
	if l.Min <= 0 {
		return errors.New("min must be over 0")
	}
	return nil
}

func TestInitRejectsKindMismatch(t *testing.T) {
	guest.Kind = "mapper"
	defer func() { guest.Kind = "" }()
	_, errorMessage := loadModule("{}", keepAll[emptyStruct, emptyStruct])
	assertEqual(t, errorMessage, "the module was built as a mapper, but its code registers a filter")
}
