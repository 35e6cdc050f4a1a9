package faultnet

import (
	"bytes"
	"slices"
)

// pendingSilence is a call of SilenceAfter whose request has not come yet.
type pendingSilence struct {
	text   []byte
	silent chan struct{}
}

// Silence makes the open connections deliver nothing more, not even the news that a side has closed.
func (l *Link) Silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for s := range l.sessions {
		s.silent.Store(true)
	}
}

// SilenceAfter silences the next connection on which the client sends text, once the server has that
// request. The channel is closed when it has happened. Text that is split over two reads is not found.
func (l *Link) SilenceAfter(text string) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	silent := make(chan struct{})
	l.silences = append(l.silences, pendingSilence{text: []byte(text), silent: silent})
	return silent
}

func (l *Link) silenceIfAwaited(s *session, request []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.silences, func(p pendingSilence) bool { return bytes.Contains(request, p.text) })
	if i < 0 {
		return
	}
	s.silent.Store(true)
	close(l.silences[i].silent)
	l.silences = slices.Delete(l.silences, i, i+1)
}
