package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	barWidth  = 20
	eraseLine = "\r\x1b[K"
)

// progressBar draws one line of progress at the bottom of a terminal. Log lines that are written through it appear
// above that line.
type progressBar struct {
	out   io.Writer
	width func() int
	now   func() time.Time

	mu     sync.Mutex
	meters map[string]*meter // by stream
	line   string
}

// meter adds up the progress of one stream's walks.
type meter struct {
	verb  string
	walks map[string]pipeline.Progress // by target
	// finished counts the documents of the walks that have ended, which the status no longer lists.
	finished    int64
	done, total int64
	// The rate is measured from this time and count.
	since       time.Time
	doneAtSince int64
}

// newProgressBar returns nil unless out is a terminal.
func newProgressBar(out io.Writer) *progressBar {
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &progressBar{out: out, now: time.Now, meters: map[string]*meter{}, width: func() int {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			return columns
		}
		return 80
	}}
}

func (b *progressBar) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.line != "" {
		fmt.Fprint(b.out, eraseLine)
		defer fmt.Fprint(b.out, b.line)
	}
	return b.out.Write(p)
}

// observe updates the bar from a stream's status. It is passed to pipeline.WithObserver.
func (b *progressBar) observe(status pipeline.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(status.Walks) == 0 || status.Owner == "" {
		delete(b.meters, status.Name)
	} else {
		b.meters[status.Name] = cmp.Or(b.meters[status.Name], &meter{})
		b.meters[status.Name].update(status.Walks, b.now())
	}
	b.draw()
}

// clear erases the bar, so that results can be printed. It does nothing if b is nil.
func (b *progressBar) clear() {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		clear(b.meters)
		b.draw()
	}
}

// draw shows only the first stream that has a walk, because one line has no room for more.
func (b *progressBar) draw() {
	var line string
	if names := slices.Sorted(maps.Keys(b.meters)); len(names) > 0 {
		line = b.meters[names[0]].describe(b.now()) + "  " + printable(names[0])
		if len(names) > 1 {
			line += fmt.Sprintf(" (+%d)", len(names)-1)
		}
		runes := []rune(line)
		line = string(runes[:min(len(runes), b.width()-1)]) // a line that wraps cannot be erased
	}
	if line != b.line {
		b.line = line
		fmt.Fprint(b.out, eraseLine+line)
	}
}

func (m *meter) update(walks []pipeline.Progress, now time.Time) {
	current := map[string]pipeline.Progress{}
	for _, w := range walks {
		current[w.Target] = w
	}
	for target, w := range m.walks {
		if _, running := current[target]; !running {
			m.finished += max(w.Done, w.Total)
		}
	}
	m.walks, m.verb = current, walkVerb(walks[0])
	m.done, m.total = m.finished, m.finished
	for _, w := range walks {
		m.done, m.total = m.done+w.Done, m.total+max(w.Done, w.Total)
	}
	if m.since.IsZero() || m.done < m.doneAtSince {
		m.since, m.doneAtSince = now, m.done
	}
}

func (m *meter) describe(now time.Time) string {
	fraction := float64(m.done) / float64(max(1, m.total))
	full := int(fraction * barWidth)
	text := fmt.Sprintf("%s [%s%s] %3.0f%%  %d/%d", m.verb, strings.Repeat("=", full), strings.Repeat(" ", barWidth-full), 100*fraction, m.done, m.total)
	if elapsed := now.Sub(m.since).Seconds(); m.done > m.doneAtSince && elapsed > 0 {
		rate := float64(m.done-m.doneAtSince) / elapsed
		text += fmt.Sprintf("  %.0f/s  %s left", rate, time.Duration(float64(m.total-m.done)/rate)*time.Second)
	}
	return text
}

func walkVerb(walk pipeline.Progress) string {
	if walk.View && walk.Mode == pipeline.WalkCopy {
		return "filling"
	}
	verbs := map[pipeline.WalkMode]string{pipeline.WalkVerify: "verifying", pipeline.WalkRepair: "rebuilding"}
	return cmp.Or(verbs[walk.Mode], "copying")
}
