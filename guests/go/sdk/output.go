package wasmweir

import "encoding/binary"

// Operation codes, as defined in docs/guests/flat-interface.md, in wasmweir's repository.
const (
	opEndRecord    = '.'
	opFail         = '!'
	opUnchanged    = 'U'
	opTombstone    = 'T'
	opJSON         = 'J'
	opBytes        = 'B'
	opSelectName   = 'N'
	opSetField     = 'F'
	opRemoveField  = 'f'
	opSetKey       = 'K'
	opRemoveKey    = 'k'
	opSetHeader    = 'H'
	opNullHeader   = 'Z'
	opRemoveHeader = 'h'
	opSetTimestamp = 'S'
	opSetName      = 'E'
	opSetTag       = 'G'
	opSetState     = 'V'
	opSetTimer     = 'W'
	opClearTimer   = 'w'
)

func appendOperation[T string | []byte](output []byte, code byte, operand T) []byte {
	return append(binary.LittleEndian.AppendUint32(append(output, code), uint32(len(operand))), operand...)
}
