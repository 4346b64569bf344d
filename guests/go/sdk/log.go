package wasmweir

import (
	"fmt"

	"wasmweir/internal/guest"
)

// The cases of logging.level.
const (
	levelDebug = iota
	levelInfo
	levelWarn
	levelError
)

// LogDebug writes to the pipeline's log at the debug level.
func LogDebug(format string, args ...any) { logf(levelDebug, format, args...) }

// LogInfo writes to the pipeline's log at the info level.
func LogInfo(format string, args ...any) { logf(levelInfo, format, args...) }

// LogWarn writes to the pipeline's log at the warn level.
func LogWarn(format string, args ...any) { logf(levelWarn, format, args...) }

// LogError writes to the pipeline's log at the error level. It does not fail the record.
func LogError(format string, args ...any) { logf(levelError, format, args...) }

func logf(level uint32, format string, args ...any) {
	guest.Log(level, guest.SanitizeUTF8(fmt.Sprintf(format, args...)))
}
