package guest

import (
	"errors"
	"strings"
	"unsafe"
)

// This file implements the canonical ABI of the worlds in wit/slots. One set of exports serves every kind,
// because a component omits the exports that its world lacks.
//
// The collector is disabled outside the functions of guest.go. Arguments are lifted before those functions and
// results are lowered after them, so nothing needs pinning, and no post-return function is needed.

// span is a string or a list in linear memory.
type span struct{ address, length uint32 }

// optionalData is option<data>. The host writes only the first byte of a discriminant.
type optionalData struct {
	isSome bool
	_      [7]byte // Padding, and the discriminant of data.
	bytes  span
}

type loweredHeader struct {
	name  span
	value optionalData
}

type loweredRecord struct{ headers, value span }

// loweredResult is a result whose cases are both strings or lists.
type loweredResult struct {
	isError uint32
	payload span
}

// dataBytes is the discriminant of data.bytes. Unlike data.text, it does not trap on invalid UTF-8.
const dataBytes = 1

const pageSize = 64 << 10

var (
	isInitialized bool
	// Return areas are globals, because a goroutine's stack can move.
	exportResult, importResult span
	initResult                 [4]uint32
	tableResult                [4]uint32
	migrateResult              loweredResult
	// While isInImport is set, reallocate returns resultBuffer, which is outside Go's heap.
	isInImport   bool
	resultBuffer span
)

func init() {
	isInitialized = true
	pauseGC()
}

// liftList never returns nil, which would represent a null header.
func liftList[T any](list span) []T {
	if list.length == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(uintptr(list.address))), list.length)
}

func liftString(text span) string {
	if text.length == 0 {
		return ""
	}
	return unsafe.String((*byte)(unsafe.Pointer(uintptr(text.address))), text.length)
}

// lowerList requires that items is not on the stack.
func lowerList[T any](items []T) span {
	return span{uint32(uintptr(unsafe.Pointer(unsafe.SliceData(items)))), uint32(len(items))}
}

func lowerString(text string) span {
	return span{uint32(uintptr(unsafe.Pointer(unsafe.StringData(text)))), uint32(len(text))}
}

func lowerStrings(texts []string) span {
	spans := allocateList[span](len(texts))
	for i, text := range texts {
		spans[i] = lowerString(text)
	}
	return lowerList(spans)
}

// allocateList is not inlined, so that its result is always on the heap.
//
//go:noinline
func allocateList[T any](length int) []T {
	return make([]T, length)
}

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func setMonotonicClockPaused(paused bool)

// reallocate must not call the host, so it must not run the collector or the scheduler, which read the clock. The
// collector is enabled while an import returns a string, so that case reuses one buffer and has no stack check.
//
//go:wasmexport cabi_realloc
//go:nosplit
func reallocate(_ unsafe.Pointer, oldSize, _, newSize uint32) unsafe.Pointer {
	if !isInImport {
		return allocateArgument(oldSize, newSize)
	}
	if newSize > resultBuffer.length {
		// Memory from sbrk is never freed, so the size at least doubles. sbrk allocates whole pages.
		size := max(newSize, 2*resultBuffer.length, pageSize)
		setMonotonicClockPaused(true) // The stack may grow.
		resultBuffer = span{uint32(uintptr(sbrk(uintptr(size)))), size}
		setMonotonicClockPaused(false)
	}
	return unsafe.Pointer(uintptr(resultBuffer.address))
}

// allocateArgument returns new memory with 8-byte alignment. It is never reused, because a record's strings point
// into it and the user may keep them.
//
//go:noinline
func allocateArgument(oldSize, newSize uint32) unsafe.Pointer {
	if oldSize != 0 {
		panic("cabi_realloc cannot resize an allocation")
	}
	if !isInitialized { // The WASI adapter allocates its state while the Go runtime starts.
		return sbrk((uintptr(newSize) + 7) &^ 7)
	}
	setMonotonicClockPaused(true) // The allocator reads this clock when the heap grows.
	words := make([]uint64, newSize/8+1)
	setMonotonicClockPaused(false)
	return unsafe.Pointer(&words[0])
}

//go:wasmexport wasmweir:guest/setup@1.0.0#init
func exportInit(address, length uint32) unsafe.Pointer {
	paths, failure := Init(liftString(span{address, length}))
	if failure != nil {
		message := lowerString(failure.Message)
		initResult = [4]uint32{1, message.address, message.length} // err(message)
	} else if paths == nil {
		initResult = [4]uint32{} // ok(none)
	} else {
		list := lowerStrings(paths)
		initResult = [4]uint32{0, 1, list.address, list.length} // ok(some(list))
	}
	return unsafe.Pointer(&initResult)
}

//go:wasmexport wasmweir:slots/filter@1.0.0#select
func exportSelect(address, length uint32) unsafe.Pointer {
	exportResult = lowerList(ProcessBatch(liftString(span{address, length})))
	return unsafe.Pointer(&exportResult)
}

//go:wasmexport wasmweir:slots/mapper@1.0.0#transform
func exportTransform(address, length uint32) unsafe.Pointer {
	exportResult = lowerList(ProcessBatch(liftString(span{address, length})))
	return unsafe.Pointer(&exportResult)
}

//go:wasmexport wasmweir:slots/processor@1.0.0#process
func exportProcess(batchAddress, batchLength, statesAddress, statesLength uint32) unsafe.Pointer {
	batch, states := liftString(span{batchAddress, batchLength}), liftString(span{statesAddress, statesLength})
	exportResult = lowerList(ProcessWithStates(batch, states))
	return unsafe.Pointer(&exportResult)
}

//go:wasmexport wasmweir:guest/migration@1.0.0#get-state-version
func exportGetStateVersion() uint32 {
	return StateVersion
}

//go:wasmexport wasmweir:guest/migration@1.0.0#can-migrate
func exportCanMigrate() bool {
	return Migration != nil
}

//go:wasmexport wasmweir:guest/migration@1.0.0#migrate
func exportMigrate(version, address, length uint32) unsafe.Pointer {
	if migrated, failure := Migrate(version, liftString(span{address, length})); failure != nil {
		migrateResult = loweredResult{1, lowerString(failure.Message)}
	} else {
		migrateResult = loweredResult{0, lowerString(migrated)}
	}
	return unsafe.Pointer(&migrateResult)
}

//go:wasmexport wasmweir:guest/decoder@1.0.0#decode
func exportDecode(topicAddress, topicLength, recordsAddress, recordCount uint32) unsafe.Pointer {
	records := make([]Encoded, recordCount)
	for i, record := range liftList[loweredRecord](span{recordsAddress, recordCount}) {
		headers := make([]Header, record.headers.length)
		for n, header := range liftList[loweredHeader](record.headers) {
			if headers[n].Name = liftString(header.name); header.value.isSome {
				headers[n].Value = liftList[byte](header.value.bytes)
			}
		}
		records[i] = Encoded{headers, liftList[byte](record.value)}
	}
	decoded := Decode(liftString(span{topicAddress, topicLength}), records)
	results := allocateList[loweredResult](len(decoded))
	for i, record := range decoded {
		if record.Failure != nil {
			results[i] = loweredResult{1, lowerString(record.Failure.Message)}
		} else {
			results[i] = loweredResult{0, lowerStrings(record.Values)}
		}
	}
	exportResult = lowerList(results)
	return unsafe.Pointer(&exportResult)
}

// Log calls logging.log. message must be valid UTF-8.
//
//go:wasmimport wasmweir:guest/logging@1.0.0 log
func Log(level uint32, message string)

//go:wasmimport wasmweir:guest/crypto@1.0.0 sha256
func importSHA256(messageCase uint32, message string, result unsafe.Pointer)

//go:wasmimport wasmweir:guest/crypto@1.0.0 hmac-sha256
func importHMACSHA256(secretCase uint32, secret string, messageCase uint32, message string, result unsafe.Pointer)

//go:wasmimport wasmweir:guest/tables@1.0.0 get
func importTableGet(table, key string, result unsafe.Pointer)

// SHA256 calls crypto.sha256.
func SHA256(message string) string {
	isInImport = true
	importSHA256(dataBytes, message, unsafe.Pointer(&importResult))
	isInImport = false
	return strings.Clone(liftString(importResult))
}

// HMACSHA256 calls crypto.hmac-sha256.
func HMACSHA256(secret, message string) string {
	isInImport = true
	importHMACSHA256(dataBytes, secret, dataBytes, message, unsafe.Pointer(&importResult))
	isInImport = false
	return strings.Clone(liftString(importResult))
}

// GetRow calls tables.get. table and key must be valid UTF-8.
func GetRow(table, key string) (json string, isFound bool, err error) {
	isInImport = true
	importTableGet(table, key, unsafe.Pointer(&tableResult))
	isInImport = false
	// The host writes only the first byte of a discriminant.
	switch words := tableResult; {
	case uint8(words[0]) == 1: // err(message)
		return "", false, errors.New(strings.Clone(liftString(span{words[1], words[2]})))
	case uint8(words[1]) == 1: // ok(some(json))
		return strings.Clone(liftString(span{words[2], words[3]})), true, nil
	}
	return "", false, nil
}
