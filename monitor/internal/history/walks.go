package history

import (
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// speedOver is the time over which the speed of the walks is averaged, and minSpeedTime the least that gives a speed.
	speedOver    = 30 * time.Second
	minSpeedTime = time.Second
)

// walkSpeed measures how many documents a stream's walks read in a second, all together.
type walkSpeed struct {
	done    map[string]int64 // by target, at the last sample
	samples []walkSample     // oldest first
}

// walkSample is the number of documents that had been read at some time, since the first sample.
type walkSample struct {
	at   time.Time
	read int64
}

func (w *walkSpeed) record(now time.Time, walks []pipeline.Progress) {
	if len(walks) == 0 {
		*w = walkSpeed{}
		return
	}
	sample, done := walkSample{at: now}, map[string]int64{}
	for _, walk := range walks {
		done[walk.Target] += walk.Done
	}
	if len(w.samples) > 0 {
		sample.read = w.samples[len(w.samples)-1].read
		for target, n := range done {
			sample.read += max(0, n-w.done[target])
		}
	}
	w.samples = slices.DeleteFunc(w.samples, func(s walkSample) bool { return now.Sub(s.at) > speedOver })
	w.done, w.samples = done, append(w.samples, sample)
}

// SecondsLeft estimates for each target with a walk how long it takes until that has read its documents, including the
// wait for the walks before it. It returns nil while no documents are being read.
func (h *History) SecondsLeft(walks []pipeline.Progress) map[string]float64 {
	samples := h.walks.samples
	if len(samples) == 0 {
		return nil
	}
	first, latest := samples[0], samples[len(samples)-1]
	elapsed := latest.at.Sub(first.at)
	if elapsed < minSpeedTime || latest.read == first.read {
		return nil
	}
	speed := float64(latest.read-first.read) / elapsed.Seconds()
	left, documents := map[string]float64{}, int64(0)
	for _, walk := range walks {
		if walk.Total > walk.Done {
			documents += walk.Total - walk.Done
			left[walk.Target] = rounded(float64(documents) / speed)
		}
	}
	return left
}
