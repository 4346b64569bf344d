package main

import "wasmweir"

// Record declares what the filter reads: value.amount. A record without it fails.
type Record struct {
	Value struct {
		Amount wasmweir.Number `json:"amount"`
	} `json:"value"`
}

// Config is the step's config table.
type Config struct {
	Min float64 `json:"min"`
}

func filterPayment(record Record, config Config) (bool, error) {
	return record.Value.Amount.Float64() > config.Min, nil
}

func init() { wasmweir.Filter(filterPayment) }

// main never runs: the host calls the function that init registers.
func main() {}
