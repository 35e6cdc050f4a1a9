package filesink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
)

const (
	format   = 1
	lockPoll = 5 * time.Millisecond
)

// state is the contents of state.json. The lines count only up to Size, so replacing that file commits the lease, the
// ledger and the lines together.
type state struct {
	Format int
	// Size is how many bytes of the file lines are committed.
	Size    int64
	Streams map[string]*stream
}

type stream struct {
	Epoch        dedup.Epoch
	Owner, Token string
	Expires      time.Time
	Report       json.RawMessage `json:",omitempty"`
	Ledger       checkpoint.Ledger
	Gaps         []checkpoint.Gap
}

func (s *state) stream(name string) *stream {
	if s.Streams[name] == nil {
		s.Streams[name] = &stream{}
	}
	return s.Streams[name]
}

// load reads the state. On an error it returns an empty state, never nil.
func (s *Sink) load() (*state, error) {
	empty, stored := &state{Format: format, Streams: map[string]*stream{}}, &state{}
	data, err := os.ReadFile(filepath.Join(s.Dir, "state.json"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return empty, nil
	case err != nil:
		return empty, err
	case json.Unmarshal(data, stored) != nil || stored.Format != format || stored.Streams == nil:
		return empty, fmt.Errorf("%w: state.json in %s is not of format %d", checkpoint.ErrFormat, s.Dir, format)
	}
	return stored, nil
}

// update changes the state under a lock, all or nothing. A process that freezes in it blocks the others.
func (s *Sink) update(ctx context.Context, change func(*state) error) error {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }() // Closing it releases the lock.
	if err := lock(ctx, dir); err != nil {
		return err
	}
	all, err := s.load()
	if err == nil {
		err = change(all)
	}
	if err != nil {
		return err
	}
	data, err := json.Marshal(all)
	if err == nil {
		err = writeAt(filepath.Join(s.Dir, "next.json"), 0, data)
	}
	if err == nil {
		err = os.Rename(filepath.Join(s.Dir, "next.json"), filepath.Join(s.Dir, "state.json"))
	}
	if err != nil {
		return err
	}
	return dir.Sync()
}

func lock(ctx context.Context, dir *os.File) error {
	for {
		if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return &dedup.BusyError{Holder: "the process that has locked " + dir.Name()}
		case <-time.After(lockPoll):
		}
	}
}

// appendLines writes after the committed lines, over anything that a failed commit has left.
func (s *Sink) appendLines(all *state, lines []byte) error {
	at := all.Size
	all.Size += int64(len(lines))
	return writeAt(filepath.Join(s.Dir, "lines"), at, lines)
}

// writeAt makes data the end of the file, durably.
func writeAt(path string, at int64, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, at)
	return errors.Join(err, file.Truncate(at+int64(len(data))), file.Sync(), file.Close())
}

// Lines returns the lines that are committed.
func (s *Sink) Lines() ([]string, error) {
	all, err := s.load()
	if err != nil || all.Size == 0 {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(s.Dir, "lines"))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) < all.Size {
		return nil, fmt.Errorf("the file lines in %s is shorter than what was committed", s.Dir)
	}
	return strings.Split(string(data[:all.Size-1]), "\n"), nil
}
