package monitor

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var starting = hooks.Failure{Cause: recovery.Starting, Message: (&recovery.Fault{
	Cause: recovery.Starting, Err: errors.New("this process is reading the stream's lease and checkpoint"), Remedy: "It needs nothing from you",
}).Error()}

// view is a stream at one moment. Its Status holds nothing from a document.
type view struct {
	pipeline.Status
	role role
	// group says that this is a partitioned source as a whole. Each of its partitions is a stream of its own.
	group bool
	// ledgerRead says that Parked and Gaps are known.
	ledgerRead bool
	// headroom is in seconds, and nil if it is not known.
	headroom *float64
	// secondsLeft estimates when each target's walk ends.
	secondsLeft map[string]float64
	points      []history.Point
	episodes    []history.Episode
}

func (s *stream) view() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := view{
		Status: redacted(s.status(), s.probe.Partition), role: s.role, group: s.probe.Read == nil, ledgerRead: !s.ledger.answered.IsZero(),
		points: slices.Clip(s.history.Points), episodes: slices.Clone(s.history.Episodes),
	}
	v.Name, v.secondsLeft = s.name, s.history.SecondsLeft(v.Walks)
	if s.oldest != 0 && v.Lanes > 0 && time.Since(s.oplog.answered) < oplogMaxAge {
		v.headroom = new(v.Mark.Time.Wall().Sub(s.oldest.Wall()).Seconds())
	}
	return v
}

// status combines what this process knows with what was last read from the sink.
func (s *stream) status() pipeline.Status {
	status := s.stored
	switch {
	case s.role == roleWaiting, s.role == roleHolder && (s.own.Lanes > 0 || s.stored.Lanes == 0):
		return withStored(s.own, s.stored)
	case s.role == roleHolder && s.own.Cause != "": // it has not read its ledger yet
		return withFailure(status, s.own.State, s.own.Owner, hooks.Failure{Cause: s.own.Cause, Message: s.own.Brief, Advice: s.own.Advice})
	case s.role == roleHolder:
		return withFailure(status, pipeline.StateRecovering, s.own.Owner, starting)
	case s.role == roleStandby && status.Owner == s.holder:
		return status
	case s.role == roleStandby:
		return withFailure(status, pipeline.StateRecovering, s.holder, starting)
	case s.halted:
		return withFailure(status, pipeline.StateHalted, "", s.failure)
	case s.role == roleEnded:
		return withFailure(status, pipeline.StateStopped, "", s.failure)
	case s.failure.Cause != "":
		return withFailure(status, pipeline.StateRecovering, "", s.failure)
	}
	return withFailure(status, pipeline.StateRecovering, "", starting)
}

// withStored adds to a status from the hooks what only a reading of the sink has.
func withStored(own, stored pipeline.Status) pipeline.Status {
	own.Parked, own.Gaps, own.Views = stored.Parked, stored.Gaps, stored.Views
	own.Targets = slices.Clone(own.Targets)
	for _, t := range stored.Targets {
		if t.Parked == 0 {
			continue
		}
		i, found := slices.BinarySearchFunc(own.Targets, t.Name, func(t pipeline.TargetStatus, name string) int { return cmp.Compare(t.Name, name) })
		if !found {
			own.Targets = slices.Insert(own.Targets, i, t)
		}
		own.Targets[i].Parked, own.Targets[i].Reasons = t.Parked, t.Reasons
	}
	return own
}

// withFailure returns a stored status with another state and cause. It drops what the last holder reported.
func withFailure(s pipeline.Status, state pipeline.State, owner string, failure hooks.Failure) pipeline.Status {
	s.State, s.Owner, s.Cause, s.Brief, s.Advice = state, owner, failure.Cause, failure.Message, failure.Advice
	s.Warning, s.Busy, s.Counters = "", nil, nil
	if s.Lanes > 0 && failure != starting {
		s.Lag = max(0, time.Since(s.Mark.Time.Wall()))
	}
	return s
}

// ready reports whether this process is doing its part. A standby is ready whatever the holder's state, so that a
// rolling update can replace a holder that is blocked. A pause is what the operator wants, so it is ready too.
func (v view) ready() bool {
	return v.role == roleStandby || v.role == roleWaiting && v.State == pipeline.StatePaused ||
		v.role == roleHolder && (v.State == pipeline.StateRunning || v.State == pipeline.StateCopying)
}

// The monitor needs no password, so it serves nothing from a document. That includes MongoDB's resume tokens, which
// contain the _id and the shard key of their change, and positions, which are made from tokens.

var (
	// resumeToken matches a token alone, in its stored form, or inside a position. Its group is the cluster time.
	resumeToken = regexp.MustCompile(`(?:\b\d+:)?\b82([0-9A-F]{16})[0-9A-F]{8,}(?::\d+|\.[A-Za-z0-9+/]{16,}=*)?`)
	// longPosition matches a position that holds more than a time or an offset.
	longPosition = regexp.MustCompile(`\b\d+:[0-9A-F]{20,}:\d+\b`)
	// quotedCommand matches the end of MongoDB's error for a rejected command, which repeats the command with its values.
	quotedCommand = regexp.MustCompile(`(?s)(to execute command \{ \w+).*\}`)
)

// plainGaps are the causes of the gaps whose descriptions never quote a document.
var plainGaps = []recovery.Cause{
	"moved", recovery.Invalidated, recovery.HistoryLost, recovery.ShardRemoved, recovery.MappingChanged, recovery.DestinationChanged,
	recovery.Misconfigured, recovery.UnreadableLedger,
}

// redacted returns the status as it may be served. A partition's token is an offset, which is kept.
func redacted(s pipeline.Status, partition bool) pipeline.Status {
	if _, err := strconv.ParseInt(s.Mark.Token, 10, 64); err != nil || !partition {
		s.Mark.Token = "" // statusjson then shows the prefix that all tokens of its time share
	}
	s.Brief, s.Advice, s.Warning = withoutTokens(s.Brief), withoutTokens(s.Advice), withoutTokens(s.Warning)
	s.Runbook = s.Brief
	s.Skipped = nil // it has the events' _ids
	s.Views = slices.Clone(s.Views)
	for i := range s.Views {
		s.Views[i].Failure = ""
	}
	s.Gaps = slices.Clone(s.Gaps)
	for i := range s.Gaps {
		gap := &s.Gaps[i]
		if slices.Contains(plainGaps, recovery.Cause(gap.Cause)) {
			gap.Effect = withoutTokens(gap.Effect)
		} else {
			gap.Effect = "Its description may quote a document, so only `tidemark status` has it."
		}
	}
	return s
}

// withoutTokens replaces each token or position in a message by its cluster time.
func withoutTokens(text string) string {
	text = quotedCommand.ReplaceAllString(text, "$1 … }")
	text = resumeToken.ReplaceAllStringFunc(text, func(token string) string {
		at, _ := strconv.ParseUint(resumeToken.FindStringSubmatch(token)[1], 16, 64) // the pattern allows nothing else
		return checkpoint.Time(at).String()
	})
	return longPosition.ReplaceAllString(text, "(a position)")
}
