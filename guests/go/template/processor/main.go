package main

import (
	"time"

	"wasmweir"
)

// Record declares what the processor reads: value.amount. A record without it fails.
type Record struct {
	Value struct {
		Amount float64 `json:"amount"`
	} `json:"value"`
}

// Config is the step's config table.
type Config struct {
	Limit float64 `json:"limit"`
}

// Alert is the event for an account whose total exceeds the limit.
type Alert struct {
	Account string  `json:"account"`
	Total   float64 `json:"total"`
}

// addPayment receives the state of the record's key, which is the account's total.
func addPayment(record Record, state *wasmweir.State[float64], config Config, emit *wasmweir.Emitter) error {
	if state.Value == nil {
		state.Value = new(0.0)
		state.SetTimer(state.Time().Add(time.Hour))
	}
	*state.Value += record.Value.Amount
	if total := *state.Value; total > config.Limit {
		emit.Value(Alert{Account: state.Key(), Total: total})
	}
	return nil
}

func resetTotal(state *wasmweir.State[float64], _ Config, _ *wasmweir.Emitter) error {
	state.Clear()
	return nil
}

func init() { wasmweir.Processor(addPayment).OnTimer(resetTotal) }

// main never runs: the host calls the functions that init registers.
func main() {}
