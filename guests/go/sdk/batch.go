package wasmweir

import (
	"reflect"
	"unsafe"

	"wasmweir/internal/codec"
	"wasmweir/internal/guest"
)

// recordHandler processes the record at index in its batch.
type recordHandler[R any] func(index int, record *R, emit *Emitter) error

// newBatchModule returns a filter or a mapper that calls handle for each record.
func newBatchModule[R any](handle recordHandler[R]) (guest.Module, error) {
	reader, projection, err := newRecordReader(reflect.TypeFor[R]())
	emit := &Emitter{encoder: codec.NewEncoder(projection.Partial)}
	processBatch := func(batch string) []byte { return runBatch(reader, reader.StartBatch(batch), emit, handle) }
	return guest.Module{Paths: projection.Paths, ProcessBatch: processBatch}, err
}

func newRecordReader(recordType reflect.Type) (*codec.SlotReader, codec.Projection, error) {
	reader, err := codec.NewSlotReader(recordType)
	if err != nil {
		return nil, codec.Projection{}, err
	}
	projection, err := codec.InferProjection(recordType)
	return reader, projection, err
}

// runBatch calls handle for each record, and returns the operations. reader is nil for a batch of timers.
func runBatch[R any](reader *codec.SlotReader, recordCount int, emit *Emitter, handle recordHandler[R]) []byte {
	emit.output, emit.recordOffset = emit.output[:0], 0
	index, record := 0, new(R)
	// One deferred recover serves all the records up to the next failure.
	processRemaining := func() (err error) {
		for ; index < recordCount; index++ {
			if reader != nil {
				var zero R
				*record = zero
				if err = reader.ReadRecord(index, unsafe.Pointer(record)); err != nil {
					return err
				}
			}
			if err = handle(index, record, emit); err != nil {
				return err
			}
			if err = emit.commitRecord(); err != nil {
				return err
			}
		}
		return nil
	}
	for ; index < recordCount; index++ {
		if failure := guest.CatchFailure(processRemaining); failure != nil {
			emit.failRecord(failure.Message)
		}
	}
	return emit.output
}
