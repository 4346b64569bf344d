package main

import (
	"errors"
	"time"

	"wasmweir"
)

type Record struct {
	Headers struct {
		Op string `json:"op"`
	} `json:"headers"`
	Value struct {
		N     int64  `json:"n,omitempty"`
		State any    `json:"state"`
		At    *int64 `json:"at"`
	} `json:"value"`
}

type State = wasmweir.State[any]

func newTotal(total any) *any {
	return new(any(wasmweir.Object{{Name: "total", Value: total}}))
}

func emitState(state *State, emit *wasmweir.Emitter) {
	var timer *int64
	if at, isSet := state.Timer(); isSet {
		timer = new(at.UnixMilli())
	}
	emit.Value(wasmweir.Object{
		{Name: "key", Value: state.Key()},
		{Name: "time", Value: state.Time().UnixMilli()},
		{Name: "state", Value: state.Value},
		{Name: "timer", Value: timer},
	})
}

func addToTotal(state *State, amount int64) error {
	if state.Value == nil {
		state.Value = newTotal(wasmweir.Number{})
	}
	object := (*state.Value).(wasmweir.Object)
	total, err := object.Get("total").(wasmweir.Number).Int64()
	object.Set("total", total+amount)
	return err
}

func processRecord(record Record, state *State, _ struct{}, emit *wasmweir.Emitter) error {
	switch record.Headers.Op {
	case "get":
		emitState(state, emit)
	case "add":
		if err := addToTotal(state, record.Value.N); err != nil {
			return err
		}
		emit.Value(state.Value)
	case "set":
		state.Value = &record.Value.State
	case "clear":
		state.Clear()
	case "timer":
		if at := record.Value.At; at != nil {
			state.SetTimer(time.UnixMilli(*at))
		} else {
			state.ClearTimer()
		}
	case "keep":
		state.Value = newTotal(0)
		emit.Unchanged()
	case "fail":
		state.Value = newTotal(-1)
		state.SetTimer(time.UnixMilli(1))
		return errors.New("requested failure")
	default:
		return errors.New("unknown op")
	}
	return nil
}

func expireState(state *State, _ struct{}, emit *wasmweir.Emitter) error {
	emitState(state, emit)
	state.Clear()
	return nil
}

func migrateState(value wasmweir.StoredValue, version uint32) (*any, error) {
	if version != 1 {
		return nil, errors.New("unknown state version")
	}
	var total wasmweir.Number
	err := value.Decode(&total)
	return newTotal(total), err
}

func init() {
	wasmweir.Processor(processRecord).OnTimer(expireState).StateVersion(2).Migrate(migrateState)
}

func main() {}
