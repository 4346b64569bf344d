// Emits each order's ID with the running total of its key.
package main

import "wasmweir"

// Record declares the ID as any, so that it may be a string or a number.
type Record struct {
	Value struct {
		OrderID any     `json:"order_id"`
		Amount  float64 `json:"amount"`
	} `json:"value"`
}

type RunningTotal struct {
	OrderID any     `json:"order_id"`
	Total   float64 `json:"total"`
}

func addOrder(record Record, state *wasmweir.State[float64], _ struct{}, emit *wasmweir.Emitter) error {
	if state.Value == nil {
		state.Value = new(0.0)
	}
	*state.Value += record.Value.Amount
	emit.Value(RunningTotal{OrderID: record.Value.OrderID, Total: *state.Value})
	return nil
}

func init() { wasmweir.Processor(addOrder) }

func main() {}
