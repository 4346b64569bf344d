package guest

import (
	"fmt"
	"path"
	"reflect"
	"runtime"
	"strings"
)

// Failure is an error or a panic, with a valid UTF-8 message for the host.
type Failure struct{ Message string }

// CatchFailure calls run, and returns nil if it succeeds.
func CatchFailure(run func() error) (failure *Failure) {
	defer func() {
		if cause := recover(); cause != nil {
			failure = &Failure{SanitizeUTF8(fmt.Sprintf("panic: %v%s", cause, findUserLocation()))}
		}
	}()
	if err := run(); err != nil {
		return &Failure{SanitizeUTF8(err.Error())}
	}
	return nil
}

// SanitizeUTF8 replaces invalid UTF-8, which would trap when passed to the host.
func SanitizeUTF8(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

// findUserLocation returns the file and line of the innermost frame in the registered function's directory.
func findUserLocation() string {
	entry := reflect.ValueOf(Registered[0].Function).Pointer()
	function := runtime.FuncForPC(entry)
	if function == nil {
		return ""
	}
	source, _ := function.FileLine(entry)
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for more := true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); path.Dir(frame.File) == path.Dir(source) {
			return fmt.Sprintf(" (%s:%d)", path.Base(frame.File), frame.Line)
		}
	}
	return ""
}
