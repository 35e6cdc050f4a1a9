package plan

import "time"

// FirstChunk and MaxChunk are the numbers of documents in a session's first chunk and in the largest.
const (
	FirstChunk = 256
	MaxChunk   = 8192
	minChunk   = 16
	// chunkTime is how long the sink should take over a chunk, which is how long the chunk delays the changes after it.
	chunkTime = 400 * time.Millisecond

	// A stream counts as behind from when its changes are fallBehindAge old until they are only catchUpAge old.
	fallBehindAge = 15 * time.Second
	catchUpAge    = 3 * time.Second
	// behindPause is the time between two chunks while the stream is behind.
	behindPause = 2 * time.Second
)

// NextChunkSize returns how many documents to read next, after the sink took this long over a full chunk of a size.
func NextChunkSize(size int, took time.Duration) int64 {
	fitting := int64(chunkTime) * int64(size) / max(1, int64(took))
	return max(minChunk, min(fitting, 8*int64(size), MaxChunk))
}

// Behind reports whether a stream whose newest change has this age is behind. Its walks then nearly pause, so that
// the changes get the sink's time and all the lanes.
func Behind(wasBehind bool, age time.Duration) bool {
	return age > fallBehindAge || (wasBehind && age > catchUpAge)
}

// Throttle decides when a walk may read its next chunk.
type Throttle struct {
	// Rate is the limit in documents a second, or 0 for none.
	Rate int

	lastChunk time.Time
	notBefore time.Time // when the rate allows the next chunk
}

// Allow returns how many of size documents may be read now, which may be none.
func (t *Throttle) Allow(now time.Time, size int, behind bool) int {
	switch {
	case now.Before(t.notBefore), behind && now.Sub(t.lastChunk) < behindPause:
		return 0
	case t.Rate > 0:
		return min(size, max(1, t.Rate/2))
	}
	return size
}

// Record counts a chunk whose reading began at a time. The reader's waits for changes make chunks late, so up to half
// a second of unused allowance carries over.
func (t *Throttle) Record(began time.Time, documents int) {
	t.lastChunk = began
	if t.Rate == 0 {
		return
	}
	if earliest := began.Add(-time.Second / 2); t.notBefore.IsZero() {
		t.notBefore = began
	} else if t.notBefore.Before(earliest) {
		t.notBefore = earliest
	}
	t.notBefore = t.notBefore.Add(time.Duration(documents) * time.Second / time.Duration(t.Rate))
}
