package main

import "wasmweir"

// Record declares what the mapper reads: value.email. A record without it fails.
type Record struct {
	Value struct {
		Email string `json:"email"`
	} `json:"value"`
}

// Config is the step's config table.
type Config struct {
	Secret string `json:"secret"`
}

func hashEmail(record Record, config Config, emit *wasmweir.Emitter) error {
	emit.Unchanged().Set("value.email", wasmweir.HMACSHA256(config.Secret, record.Value.Email))
	return nil
}

func init() { wasmweir.Mapper(hashEmail) }

// main never runs: the host calls the function that init registers.
func main() {}
