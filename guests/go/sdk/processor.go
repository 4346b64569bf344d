package wasmweir

import (
	"errors"
	"reflect"

	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// Processor registers the module as a processor: a [Mapper] with a [State] for each key. A record that fails leaves
// its key's state unchanged.
func Processor[R, S, C any](
	process func(record R, state *State[S], config C, emit *Emitter) error,
) *ProcessorOptions[S, C] {
	options := &ProcessorOptions[S, C]{}
	guest.StateVersion, guest.Migration = 1, nil
	registerModule("processor", process, func(config C) (guest.Module, error) {
		reader, projection, err := newRecordReader(reflect.TypeFor[R]())
		if err != nil {
			return guest.Module{}, err
		}
		store, err := newStateStore[S](codec.NewEncoder(projection.Partial))
		handleRecord := func(index int, record *R, emit *Emitter) error {
			if err := store.loadState(index); err != nil {
				return err
			}
			if err := process(*record, &store.state, config, emit); err != nil {
				return err
			}
			return store.commitState(emit)
		}
		handleTimer := func(index int, _ *R, emit *Emitter) error {
			if err := store.loadState(index); err != nil {
				return err
			}
			if err := options.fireTimer(&store.state, config, emit); err != nil {
				return err
			}
			return store.commitState(emit)
		}
		emit := &Emitter{encoder: codec.NewEncoder(projection.Partial)}
		processWithStates := func(batch, states string) []byte {
			if isTimerBatch := store.startBatch(states); isTimerBatch {
				return runBatch(nil, len(store.records), emit, handleTimer)
			}
			return runBatch(reader, reader.StartBatch(batch), emit, handleRecord)
		}
		return guest.Module{Paths: projection.Paths, ProcessWithStates: processWithStates}, err
	})
	return options
}

// ProcessorOptions registers the optional parts of a [Processor]. Its methods chain.
type ProcessorOptions[S, C any] struct {
	onTimer func(state *State[S], config C, emit *Emitter) error
}

// OnTimer registers the function that runs when a key's timer fires. The timer is already cleared. There is no
// record, so [Emitter.Unchanged] fails.
func (o *ProcessorOptions[S, C]) OnTimer(
	onTimer func(state *State[S], config C, emit *Emitter) error,
) *ProcessorOptions[S, C] {
	o.onTimer = onTimer
	return o
}

// StateVersion sets the version of the states that the module writes. The default is 1.
func (o *ProcessorOptions[S, C]) StateVersion(version uint32) *ProcessorOptions[S, C] {
	guest.StateVersion = version
	return o
}

// Migrate registers the function that converts a value from a lower state version. A nil result clears the value.
func (o *ProcessorOptions[S, C]) Migrate(
	migrate func(value StoredValue, version uint32) (*S, error),
) *ProcessorOptions[S, C] {
	encoder := codec.NewEncoder(nil)
	guest.Migration = func(version uint32, state string) (string, error) {
		value, err := migrate(StoredValue{state}, version)
		if err != nil {
			return "", err
		}
		json, err := encoder.Append(nil, value)
		return string(json), err
	}
	return o
}

func (o *ProcessorOptions[S, C]) fireTimer(state *State[S], config C, emit *Emitter) error {
	if o.onTimer == nil {
		return errors.New("a timer fired, but the processor has no timer function: register one with OnTimer")
	}
	if err := o.onTimer(state, config, emit); err != nil {
		return err
	}
	for _, offset := range emit.eventOffsets {
		if emit.output[offset] == opUnchanged {
			return errors.New("a timer has no record, so it cannot emit Unchanged: emit a new value")
		}
	}
	return nil
}

// StoredValue is a state's value in the format of a lower state version.
type StoredValue struct{ json string }

// Decode overwrites the variable that target points to, by the same rules as a record.
func (v StoredValue) Decode(target any) error {
	pointer := reflect.ValueOf(target)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return errors.New("the target of Decode must be a non-nil pointer")
	}
	decoder, err := codec.NewDecoder(pointer.Type().Elem())
	if err != nil {
		return err
	}
	pointer.Elem().SetZero()
	return decoder.Decode(v.json, pointer.UnsafePointer())
}
