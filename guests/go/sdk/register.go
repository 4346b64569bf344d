package wasmweir

import (
	"fmt"

	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// registerModule stores build, which guest.Init calls with the step's config.
func registerModule[C any](kind string, function any, build func(C) (guest.Module, error)) {
	configure := func(text string) (guest.Module, error) {
		config, err := readConfig[C](text)
		if err != nil {
			return guest.Module{}, fmt.Errorf("config: %w", err)
		}
		return build(config)
	}
	guest.Registered = append(guest.Registered, guest.Registration{Kind: kind, Function: function, Configure: configure})
}

func readConfig[C any](text string) (C, error) {
	config, err := codec.Decode[C](text)
	if err != nil {
		return config, err
	}
	// C may be a pointer, and the method may have either kind of receiver.
	for _, receiver := range []any{config, &config} {
		if validator, ok := receiver.(interface{ Validate() error }); ok {
			return config, validator.Validate()
		}
	}
	return config, nil
}
