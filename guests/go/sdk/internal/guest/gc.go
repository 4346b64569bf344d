package guest

import (
	"runtime"
	"runtime/debug"
)

// The host allocates a call's arguments through Go's allocator, while the module may not call imports. A
// collection reads the clock, so one that started then would trap. The collector therefore runs only inside
// calls.

var gcPercent = 100

// pauseGC disables the collector, after any running collection has finished marking.
func pauseGC() {
	gcPercent = debug.SetGCPercent(-1)
}

func resumeGC() {
	debug.SetGCPercent(gcPercent)
	// Only an allocation triggers a collection, so with a function that never allocates, the arguments of
	// earlier calls would accumulate.
	var stats runtime.MemStats
	if runtime.ReadMemStats(&stats); stats.HeapAlloc >= stats.NextGC {
		runtime.GC()
	}
}
