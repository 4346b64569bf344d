package wasmweir

import "wasmweir/internal/guest"

// Filter registers the module as a filter that keeps the records for which keep returns true.
func Filter[R, C any](keep func(record R, config C) (bool, error)) {
	registerModule("filter", keep, func(config C) (guest.Module, error) {
		return newBatchModule(func(_ int, record *R, emit *Emitter) error {
			kept, err := keep(*record, config)
			if kept {
				emit.output = append(emit.output, opUnchanged)
			}
			return err
		})
	})
}
