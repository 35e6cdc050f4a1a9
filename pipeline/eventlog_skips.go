package pipeline

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file remembers the events of a log that an operator has skipped or dropped, so that later copies omit them.
// An event is identified by a digest of its whole document, so one that has been corrected since is read again.

// unlistedGroup is the group in which a LogKeeper stores the skipped events that the plan has no room for. No target
// of a log has this name.
const unlistedGroup = "*"

// skipLogEvent is the remedy for a bad event that was appended to a log.
const skipLogEvent = "Set on_bad_event to park, which holds back only the event's aggregate; or skip the event with " +
	"`tidemark checkpoint skip`, and later rebuilds skip it too"

// SkippedEvent is an event of an EventLog that an operator has skipped or dropped. Copies and rebuilds omit it.
type SkippedEvent struct {
	// Target is empty if the event was skipped for all targets.
	Target     string `json:"target,omitempty"`
	Collection string `json:"collection"`
	// Key is the event's _id as text.
	Key string `json:"key"`
}

func skippedEvents(logs plan.Logs) (events []SkippedEvent) {
	for _, d := range logs.Skipped {
		events = append(events, SkippedEvent{Target: d.Target, Collection: d.Collection, Key: d.Key})
	}
	return events
}

// digestOf identifies an event that has a LogEntry.
func digestOf(e *Event) string {
	digest := newLogKey(e.Logs[0].logName(e.Namespace), string(e.Document))
	return hex.EncodeToString(digest[:])
}

func unlistedKey(logs plan.Logs, target, digest string) LogKey {
	return newLogKey(strconv.Itoa(logs.Forgotten), target, digest)
}

// withLogEvent makes a fault identify the document of its event, if that event appends to a log. Otherwise it returns
// nil. An event from the stream also keeps its position, because a skip must pass it there too.
func withLogEvent(fault *recovery.Fault, events []Event) *recovery.Fault {
	i := slices.IndexFunc(events, func(e Event) bool { return e.Position == fault.Event })
	if i < 0 {
		return nil
	}
	e := &events[i]
	if !appendsEvent(e) || !slices.ContainsFunc(e.Logs, func(entry LogEntry) bool { return reaches(e, entry.Target) }) {
		return nil
	}
	named := &recovery.Fault{Cause: fault.Cause, Event: e.Position, Remedy: cmp.Or(fault.Remedy, "If the projector or the sink is wrong, "+
		"correct it and run again. "+skipLogEvent)}
	document := plan.Document{Collection: e.Match, Key: e.Key, Digest: digestOf(e)}
	if e.Walk != nil {
		document.Target, named.Event = e.Walk.Target, checkpoint.Position{}
	}
	named.Err = &plan.DocumentError{Document: document, Err: fault.Err}
	return named
}

// movePastLogEvent returns the move that skips the event of a log that a halt's report names, now and in later copies.
func movePastLogEvent(ledger checkpoint.Ledger, last health.Report) move {
	d, at := *last.Document, ledger.Mark().Time
	if !last.Event.IsZero() {
		ledger = withMissedChanges(ledger).Waive(last.Event)
	}
	p := plan.Of(ledger)
	if !slices.Contains(p.Logs.Skipped, d) { // a skip whose outcome was unknown may be repeated
		p.Logs.Skip(d)
	}
	effect := fmt.Sprintf("Skips the event with _id %s in %s, for %s. It never takes effect, and later rebuilds skip it too.",
		d.Key, d.Collection, cmp.Or(d.Target, "every target"))
	return move{to: ledger.Replan(p.Encode()), gap: checkpoint.Gap{Cause: string(recovery.BadEvent), From: at, To: at, Effect: effect}}
}

func hasLogDefect(p *Parked) bool {
	entry := p.Event.InLog(p.Target)
	return entry != nil && entry.Defect != nil
}

// rememberDropped adds to the plan those of a drop's entries that append to a log, unless it has them already. It returns
// nil if it adds none, and otherwise what the plan has no room for, which must be stored no later than that plan.
func rememberDropped(p *plan.Plan, drop *plan.Walk, entries []Parked) (unlisted map[LogKey]int64) {
	var dropped []plan.Document
	for i := range entries {
		e := &entries[i].Event
		if entry := e.InLog(entries[i].Target); entry != nil && appendsEvent(e) && entries[i].Number > drop.Remembered {
			drop.Remembered = entries[i].Number
			dropped = append(dropped, plan.Document{Target: entry.Target, Collection: e.Match, Key: e.Key, Digest: digestOf(e)})
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	p.Logs.Skip(dropped...)
	unlisted = map[LogKey]int64{}
	for _, d := range p.Logs.Shorten() {
		unlisted[unlistedKey(p.Logs, d.Target, d.Digest)] = 1
	}
	return unlisted
}

func storeUnlisted(ctx context.Context, attempt Attempt, unlisted map[LogKey]int64) error {
	if len(unlisted) == 0 {
		return nil
	}
	keeper, err := logKeeper(attempt)
	if err != nil {
		return err
	}
	return keeper.StoreNumbers(ctx, unlistedGroup, unlisted)
}

// withoutSkipped returns a chunk of a log without the events that an operator has skipped for its target.
func withoutSkipped(ctx context.Context, keeper LogKeeper, logs plan.Logs, chunk []Event) ([]Event, error) {
	if logs.CountSkipped() == 0 {
		return chunk, nil
	}
	target, listed := chunk[0].Walk.Target, map[string][]string{} // the digests for each _id
	for _, d := range logs.Skipped {
		if d.Target == "" || d.Target == target {
			listed[d.Key] = append(listed[d.Key], d.Digest)
		}
	}
	var keys []LogKey
	var unlisted map[LogKey]int64
	if logs.Unlisted > 0 {
		for i := range chunk {
			keys = append(keys, unlistedKey(logs, target, digestOf(&chunk[i])))
		}
		var err error
		unlisted, err = keeper.LoadNumbers(ctx, unlistedGroup, keys)
		if err != nil {
			return nil, fmt.Errorf("read the skipped events: %w", err)
		}
	}
	kept := make([]Event, 0, len(chunk))
	for i := range chunk {
		digests := listed[chunk[i].Key]
		isListed := len(digests) > 0 && slices.Contains(digests, digestOf(&chunk[i]))
		if !isListed && (keys == nil || unlisted[keys[i]] == 0) {
			kept = append(kept, chunk[i])
		}
	}
	return kept, nil
}

// ForgetSkipped makes a stream forget the events of its logs that were skipped or dropped, so that the next rebuild
// delivers them again. Call it once the projector can apply them. No process may be running the stream.
func ForgetSkipped(ctx context.Context, name string, source Source, sink Sink, confirm Confirm, options ...Option) error {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	return confirmAndMove(ctx, s, confirm, func(ledger checkpoint.Ledger, _ health.Report) (move, error) {
		p, at := plan.Of(ledger), ledger.Mark().Time
		count := p.Logs.CountSkipped()
		if count == 0 {
			return move{}, errors.New("it remembers no skipped event")
		}
		p.Logs.Forget()
		p.NoteMissed() // a running copy may have omitted some of them, so a rebuild must not just join it
		effect := fmt.Sprintf("Forgets the skipped events of its logs: %d. They take effect in the next rebuild, or halt it again.", count)
		return move{to: ledger.Replan(p.Encode()), gap: checkpoint.Gap{Cause: string(recovery.BadEvent), From: at, To: at, Effect: effect}}, nil
	})
}

// withRepeatedEvents records in the plan of a ledger that is about to move back that the events of its logs up to its
// furthest lane may come again. Their targets then pass them, where they would otherwise halt at each.
func withRepeatedEvents(ledger checkpoint.Ledger) checkpoint.Ledger {
	p := plan.Of(ledger)
	if len(p.Logs.LaneKeys) == 0 {
		return ledger
	}
	for _, lane := range ledger {
		p.Logs.RepeatsThrough = max(p.Logs.RepeatsThrough, lane.Checkpoint.Time)
	}
	return ledger.Replan(p.Encode())
}
