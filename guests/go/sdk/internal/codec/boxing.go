package codec

import (
	"reflect"
	"unsafe"
)

// interfaceWords is the runtime's representation of any.
type interfaceWords struct{ typ, data unsafe.Pointer }

// allocateString returns a pointer to a copy of text's header. It takes one heap allocation per slab instead of
// one per string. An element is never reused, so the user may keep the pointer.
func (s *scanner) allocateString(text string) *string {
	if s.slabFreeCount == 0 {
		s.slab, s.slabFreeCount = new([slabLength]string), slabLength
	}
	s.slabFreeCount--
	element := &s.slab[s.slabFreeCount]
	*element = text
	return element
}

// boxText returns text as a value of prototype's type, which is string or Number. Both have the same layout.
func (s *scanner) boxText(prototype any, text string) any {
	(*interfaceWords)(unsafe.Pointer(&prototype)).data = unsafe.Pointer(s.allocateString(text))
	return prototype
}

// getStructAddress returns the address of struct v for reading, without copying it. The result is invalid for a
// struct that consists of one pointer, but such a struct has no field that is read by address.
func getStructAddress(v reflect.Value) unsafe.Pointer {
	if v.CanAddr() {
		return unsafe.Pointer(v.UnsafeAddr())
	}
	boxed := v.Interface()
	return (*interfaceWords)(unsafe.Pointer(&boxed)).data
}
