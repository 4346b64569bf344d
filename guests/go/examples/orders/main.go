// Keeps the large orders, and flattens each into five fields.
package main

import "wasmweir"

// Record declares the IDs as any, so that each may be a string or a number.
type Record struct {
	Value struct {
		OrderID  any             `json:"order_id"`
		Amount   wasmweir.Number `json:"amount"`
		Currency string          `json:"currency"`
		Customer struct {
			ID      any    `json:"id"`
			Country string `json:"country"`
		} `json:"customer"`
	} `json:"value"`
}

type Summary struct {
	OrderID    any             `json:"order_id"`
	CustomerID any             `json:"customer_id"`
	Country    string          `json:"country"`
	Amount     wasmweir.Number `json:"amount"`
	Currency   string          `json:"currency"`
}

func summarizeOrder(record Record, _ struct{}, emit *wasmweir.Emitter) error {
	order := record.Value
	if order.Amount.Float64() > 1000 {
		emit.Value(Summary{
			OrderID:    order.OrderID,
			CustomerID: order.Customer.ID,
			Country:    order.Customer.Country,
			Amount:     order.Amount,
			Currency:   order.Currency,
		})
	}
	return nil
}

func init() { wasmweir.Mapper(summarizeOrder) }

func main() {}
