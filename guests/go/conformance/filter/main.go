package main

import (
	"errors"

	"wasmweir"
)

type Record struct {
	Headers struct {
		Mode string `json:"mode,omitempty"`
	} `json:"headers,omitzero"`
	Value *struct {
		// Type-checked in filterPayment, so that the header is checked first.
		Amount any `json:"amount"`
	} `json:"value"`
}

type Config struct {
	Min float64 `json:"min"`
}

func filterPayment(record Record, config Config) (bool, error) {
	if record.Headers.Mode == "fail" {
		return false, errors.New("asked to fail")
	}
	if record.Value == nil {
		return true, nil
	}
	amount, ok := record.Value.Amount.(wasmweir.Number)
	if !ok {
		return false, errors.New("amount is not a number")
	}
	return amount.Float64() > config.Min, nil
}

func init() { wasmweir.Filter(filterPayment) }

func main() {}
