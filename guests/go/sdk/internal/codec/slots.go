package codec

import (
	"math"
	"reflect"
	"unsafe"
)

// The layout of a batch is defined in docs/guests/flat-interface.md, in wasmweir's repository.
type (
	batchHeader struct{ nodeCount, recordCount uint32 }
	treeNode    struct{ nameOffset, nameLength, descendantCount uint32 }
	slot        struct {
		textOffset, lengthAndTag uint32
		number                   uint64
	}
)

const (
	tagMissing     = 0
	tagFalse       = 2
	tagTrue        = 3
	tagInteger     = 4
	tagFloat       = 5
	tagPlainString = 6
	tagProjection  = 10
	tagBits        = 4
)

// planStep copies one slot to one field. A plan lists its steps in preorder.
type planStep struct {
	kind            fieldKind
	isOptional      bool
	slotOffset      uintptr
	fieldOffset     uintptr // From the record, or from the target of the nearest enclosing pointer.
	descendantCount int
	targetType      reflect.Type // Set for kindStructPointer.
	read            readFunc     // Parses the slot's text, if it cannot be copied.
	path            string
}

// SlotReader reads batches into records of one type.
type SlotReader struct {
	recordType reflect.Type
	builder    readerBuilder
	plan       []planStep
	batch      string
	slots      unsafe.Pointer
	recordSize int
	scanner    scanner
}

// NewSlotReader returns a reader for recordType, or an error if that type is unsupported.
func NewSlotReader(recordType reflect.Type) (*SlotReader, error) {
	r := &SlotReader{recordType: recordType, builder: newReaderBuilder()}
	r.builder.getReader(recordType)
	return r, r.builder.err
}

// StartBatch selects the batch that ReadRecord reads. The first call compiles the plan, because every batch has the
// same tree.
func (r *SlotReader) StartBatch(batch string) (recordCount int) {
	header := (*batchHeader)(unsafe.Pointer(unsafe.StringData(batch)))
	nodes := unsafe.Slice((*treeNode)(unsafe.Add(unsafe.Pointer(header), unsafe.Sizeof(*header))), header.nodeCount)
	r.batch, r.scanner, r.recordSize = batch, scanner{}, len(nodes)*int(unsafe.Sizeof(slot{}))
	if header.recordCount > 0 {
		r.slots = unsafe.Add(unsafe.Pointer(&nodes[0]), len(nodes)*int(unsafe.Sizeof(nodes[0])))
	}
	if r.plan == nil {
		r.compileField(nodes, 0, field{typ: r.recordType}, "")
	}
	return int(header.recordCount)
}

// compileField appends the steps that read nodes[nodeIndex] and its descendants into f.
func (r *SlotReader) compileField(nodes []treeNode, nodeIndex int, f field, path string) {
	stepIndex := len(r.plan)
	step := planStep{
		kind:        f.getKind(),
		isOptional:  f.isOptional(),
		slotOffset:  uintptr(nodeIndex) * unsafe.Sizeof(slot{}),
		fieldOffset: f.offset,
		read:        r.builder.buildFieldReader(f),
		path:        path,
	}
	var members []field
	endIndex := nodeIndex + 1 + int(nodes[nodeIndex].descendantCount)
	if endIndex > nodeIndex+1 {
		members, _ = listFields(derefType(f.typ))
	}
	if nodeIndex == 0 || members != nil {
		if step.kind = kindStruct; f.typ.Kind() == reflect.Pointer {
			step.kind, step.targetType, f.offset = kindStructPointer, f.typ.Elem(), 0
		}
	}
	r.plan = append(r.plan, step)
	for _, member := range members {
		member.offset += f.offset
		child, memberPath := nodeIndex+1, path+formatPathSegment(member.name)
		for child < endIndex && r.batch[nodes[child].nameOffset:][:nodes[child].nameLength] != member.name {
			child += 1 + int(nodes[child].descendantCount)
		}
		if child == endIndex {
			panic("the batch's tree lacks the declared path " + memberPath)
		}
		r.compileField(nodes, child, member, memberPath)
	}
	r.plan[stepIndex].descendantCount = len(r.plan) - stepIndex - 1
}

// ReadRecord reads the record at index into target, which points to a zero value of the record type.
func (r *SlotReader) ReadRecord(index int, target unsafe.Pointer) error {
	return r.runSteps(r.plan, unsafe.Add(r.slots, index*r.recordSize), target)
}

// runSteps handles the common cases inline, because Go's calls are expensive in WebAssembly.
func (r *SlotReader) runSteps(steps []planStep, slots, base unsafe.Pointer) error {
	for i := 0; i < len(steps); i++ {
		step := &steps[i]
		value, target := (*slot)(unsafe.Add(slots, step.slotOffset)), unsafe.Add(base, step.fieldOffset)
		tag, length := value.lengthAndTag&(1<<tagBits-1), value.lengthAndTag>>tagBits
		var text string
		if length > 0 {
			text = r.batch[value.textOffset : value.textOffset+length]
		}
		switch uint32(step.kind)<<tagBits | tag {
		case kindStruct<<tagBits | tagProjection:
			continue
		case kindStructPointer<<tagBits | tagProjection:
			object := reflect.New(step.targetType).UnsafePointer()
			*(*unsafe.Pointer)(target) = object
			if err := r.runSteps(steps[i+1:][:step.descendantCount], slots, object); err != nil {
				return err
			}
		case kindString<<tagBits | tagPlainString:
			*(*string)(target) = text[1 : length-1]
		case kindStringPointer<<tagBits | tagPlainString:
			*(**string)(target) = r.scanner.allocateString(text[1 : length-1])
		case kindAny<<tagBits | tagPlainString:
			*(*any)(target) = r.scanner.boxText("", text[1:length-1])
		case kindAny<<tagBits | tagInteger, kindAny<<tagBits | tagFloat:
			*(*any)(target) = r.scanner.boxText(Number{}, text)
		case kindNumber<<tagBits | tagInteger, kindNumber<<tagBits | tagFloat:
			(*Number)(target).text = text
		case kindBool<<tagBits | tagFalse, kindBool<<tagBits | tagTrue:
			*(*bool)(target) = tag == tagTrue
		case kindInt64<<tagBits | tagInteger:
			*(*uint64)(target) = value.number
		case kindFloat64<<tagBits | tagInteger:
			*(*float64)(target) = float64(int64(value.number))
		case kindFloat64<<tagBits | tagFloat:
			if *(*uint64)(target) = value.number; math.IsInf(*(*float64)(target), 0) {
				return r.parseSlot(step, tag, text, target) // Reports the overflow.
			}
		default:
			if err := r.parseSlot(step, tag, text, target); err != nil {
				return err
			}
		}
		i += step.descendantCount
	}
	return nil
}

func (r *SlotReader) parseSlot(step *planStep, tag uint32, text string, target unsafe.Pointer) error {
	var m *mismatch
	if tag != tagMissing {
		r.scanner.reset(text)
		m = step.read(&r.scanner, target)
	} else if !step.isOptional {
		m = errMissing
	}
	if m != nil {
		return m.withPathPrefix(step.path)
	}
	return nil
}
