package diskmap

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"
)

func keyOf(n int) Key {
	sum := sha256.Sum256([]byte(strconv.Itoa(n)))
	return Key(sum[:])
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMapMatchesAGoMapAndLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	m, want, random := New(16<<10), map[Key][]byte{}, rand.New(rand.NewPCG(1, 2))
	defer m.Close()
	for i := range 10_000 {
		key := keyOf(random.IntN(3000))
		got, err := m.Get(key)
		if err != nil || !bytes.Equal(got, want[key]) {
			t.Fatalf("step %d gets %q, want %q (%v)", i, got, want[key], err)
		}
		want[key] = bytes.Repeat(fmt.Append(nil, i), 1+random.IntN(20))
		must(t, m.Put(key, want[key]))
	}
	if files, err := os.ReadDir(dir); m.db == nil || err != nil || len(files) > 0 {
		t.Fatalf("the map has spilled: %t; the directory has %v (%v)", m.db != nil, files, err)
	}
	m.Close()
	if _, err := m.Get(keyOf(1)); err == nil || m.Put(keyOf(1), nil) == nil {
		t.Fatal("a closed map returns no error")
	}
}

func TestOnlyALargeMapNeedsTheDirectory(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	m := New(1000)
	defer m.Close()
	must(t, m.Put(keyOf(1), make([]byte, 100)))
	if err := m.Put(keyOf(2), make([]byte, 1000)); err == nil {
		t.Fatal("the map has spilled into a directory that does not exist")
	}
}

// memory returns the live heap, and the resident pages of mapped files where Linux reports them.
func memory() (heap, mapped int) {
	runtime.GC()
	runtime.GC() // The second collection empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	status, _ := os.ReadFile("/proc/self/status")
	for _, match := range regexp.MustCompile(`Rss(?:File|Shmem):\s*(\d+) kB`).FindAllSubmatch(status, -1) {
		kib, _ := strconv.Atoi(string(match[1]))
		mapped += kib << 10
	}
	return int(stats.HeapAlloc), mapped
}

// fillAndRead returns by how much memory has grown after writing the entries and reading some of them.
func fillAndRead(t testing.TB, m *Map, entries, size int) (heap, mapped int) {
	heapBefore, mappedBefore := memory()
	for i := range entries {
		must(t, m.Put(keyOf(i), make([]byte, size)))
	}
	for i := range min(entries, 20_000) {
		if value, err := m.Get(keyOf(i)); err != nil || len(value) != size {
			t.Fatalf("entry %d has %d bytes (%v)", i, len(value), err)
		}
	}
	heap, mapped = memory()
	return heap - heapBefore, mapped - mappedBefore
}

func TestMemoryDoesNotGrowWithTheEntries(t *testing.T) {
	m := New(1 << 20)
	defer m.Close()
	heap, mapped := fillAndRead(t, m, 60_000, 1000)
	if heap > 3<<20 || mapped > 30<<20 {
		t.Fatalf("60 MB of entries take %d bytes of heap and %d of resident pages", heap, mapped)
	}
}

// BenchmarkMemory has entries of the size, and the limit, that a Kafka sink's verify has.
func BenchmarkMemory(b *testing.B) {
	for _, entries := range []int{100_000, 1_000_000, 3_000_000} {
		b.Run(strconv.Itoa(entries), func(b *testing.B) {
			for b.Loop() {
				m := New(8 << 20)
				heap, mapped := fillAndRead(b, m, entries, 47)
				tx, err := m.db.Begin(false)
				must(b, err)
				b.ReportMetric(float64(heap)/(1<<20), "heap-MiB")
				b.ReportMetric(float64(mapped)/(1<<20), "mapped-MiB")
				b.ReportMetric(float64(tx.Size())/float64(entries), "file-B/entry")
				must(b, tx.Rollback())
				m.Close()
			}
		})
	}
}
