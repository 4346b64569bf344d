package wasmweir

import (
	"errors"
	"math"
	"time"
)

const noTimer = math.MinInt64

// State is the value and the timer of one key. Neither it nor its Value may be used after the function returns.
type State[S any] struct {
	// Value is nil if the key has none. Assign it, or modify it in place. It is stored as JSON, and read by the same
	// rules as a record.
	Value *S

	key string
	// Both are in milliseconds since the Unix epoch.
	time, timer int64
	err         error
}

// Key returns the key that the state belongs to.
func (s *State[S]) Key() string {
	return s.key
}

// Time returns the record's event time, or the time of the timer that fired, in UTC.
func (s *State[S]) Time() time.Time {
	return time.UnixMilli(s.time).UTC()
}

// Timer returns the time of the key's timer in UTC, and whether there is one.
func (s *State[S]) Timer() (timer time.Time, isSet bool) {
	if s.timer == noTimer {
		return time.Time{}, false
	}
	return time.UnixMilli(s.timer).UTC(), true
}

// SetTimer replaces the key's timer with an event time, to the millisecond. It must be in the years 0 to 9999.
func (s *State[S]) SetTimer(timer time.Time) {
	if year := timer.UTC().Year(); year < 0 || year > 9999 {
		s.err = errors.New("the timer is not in the years 0 to 9999")
	}
	s.timer = timer.UnixMilli()
}

// ClearTimer removes the timer.
func (s *State[S]) ClearTimer() {
	s.timer = noTimer
}

// Clear removes the value and the timer.
func (s *State[S]) Clear() {
	s.Value, s.timer = nil, noTimer
}
