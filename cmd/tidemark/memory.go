package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go's collector lets the heap grow to twice what is in use. Replies, documents and records would then take the process
// beyond its goals for memory, although collecting them costs almost nothing, since they hold no pointers.

const (
	// softMemoryLimit leaves room below the goal of 150 MiB for the program's code.
	softMemoryLimit = 100 << 20
	minHeadroom     = 24 << 20
)

// limitGarbage sets the runtime's soft memory limit, and sets it again after each collection. It leaves a limit alone that
// the user has chosen.
func limitGarbage() {
	if os.Getenv("GOMEMLIMIT") != "" || os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	var adjust func(struct{})
	adjust = func(struct{}) {
		metrics.Read(samples)
		debug.SetMemoryLimit(memoryLimit(int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())))
		runtime.AddCleanup(new([64]byte), adjust, struct{}{}) // the next collection finds this object unreachable
	}
	adjust(struct{}{})
}

// memoryLimit returns the limit for a heap with that many bytes in use, of which a collection must scan some. The limit
// rises for a process that needs more, such as one with many sinks, so that it never spends its time collecting.
func memoryLimit(live, scanned int64) int64 {
	return max(softMemoryLimit, live+minHeadroom+scanned)
}
