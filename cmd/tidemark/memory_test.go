package main

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

func TestMemoryLimitRisesWithWhatIsInUse(t *testing.T) {
	if limit := memoryLimit(50<<20, 10<<20); limit != softMemoryLimit {
		t.Errorf("a backlog of small documents gets a limit of %d MiB", limit>>20)
	}
	if limit := memoryLimit(150<<20, 1<<20); limit > 200<<20 {
		t.Errorf("large documents get a limit of %d MiB", limit>>20)
	}
	if limit := memoryLimit(1<<30, 1<<30); limit < 2<<30 {
		t.Errorf("a heap of 1 GiB that is costly to collect gets a limit of %d MiB", limit>>20)
	}
}

func TestMemoryLimitIsSetAfterEachCollection(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	t.Setenv("GOGC", "")
	limitGarbage()
	for range 3 {
		debug.SetMemoryLimit(math.MaxInt64)
		for deadline := time.Now().Add(time.Minute); debug.SetMemoryLimit(-1) == math.MaxInt64; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatal("the limit was not set again")
			}
		}
	}
}
