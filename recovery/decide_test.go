package recovery_test

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var errBoom = errors.New("boom")

// actions has every cause by its stored name, with what the zero Policy does about it.
var actions = map[recovery.Cause]recovery.Action{
	"source-failed": recovery.Retry, "source-unreachable": recovery.Retry, "source-refused": recovery.Retry,
	"sink-failed": recovery.Retry, "sink-unreachable": recovery.Retry, "sink-refused": recovery.Retry,
	"misconfigured": recovery.Retry, "projector-failed": recovery.Retry, "resume-rejected": recovery.Retry,
	"starting": recovery.Retry, "busy": recovery.Retry, "stuck": recovery.Retry, "no-progress": recovery.Retry,
	"invalidated": recovery.Halt, "history-lost": recovery.Halt, "shard-removed": recovery.Halt, "source-changed": recovery.Halt,
	"bad-event": recovery.Halt, "missing-image": recovery.Halt, "transaction-ended": recovery.Halt, "unreadable-ledger": recovery.Halt,
	"mapping-changed": recovery.Halt,
}

func TestPolicyAcceptsOnlyTheLossThatItNames(t *testing.T) {
	for policy, accepted := range map[recovery.Policy]recovery.Cause{
		{}: "",
		{OnInvalidate: recovery.Halt, OnShardRemoved: recovery.Retry}: "",
		{OnInvalidate: recovery.Continue}:                             recovery.Invalidated,
		{OnShardRemoved: recovery.Continue}:                           recovery.ShardRemoved,
		{OnInvalidate: recovery.Rebuild}:                              recovery.Invalidated,
		{OnShardRemoved: recovery.Rebuild}:                            recovery.ShardRemoved,
		{OnHistoryLost: recovery.Rebuild}:                             recovery.HistoryLost,
		{OnHistoryLost: recovery.Continue}:                            "",
		// These two act before there is a fault.
		{OnMappingChange: recovery.Rebuild, OnBadEvent: recovery.Park}: "",
	} {
		for cause, want := range actions {
			if cause == accepted {
				want = cmp.Or(policy.OnInvalidate, policy.OnShardRemoved, policy.OnHistoryLost)
			}
			if got := recovery.Decide(&recovery.Fault{Cause: cause}, policy); got != want {
				t.Errorf("%s under %+v: got %s, want %s", cause, policy, got, want)
			}
		}
		if got := recovery.Decide(&recovery.Fault{Cause: "unheard-of"}, policy); got != recovery.Retry {
			t.Errorf("an unknown cause under %+v: got %s", policy, got)
		}
	}
}

func TestEveryCauseHasARunbook(t *testing.T) {
	for cause := range actions {
		text := (&recovery.Fault{Cause: cause, Err: errBoom}).Error()
		remedy, linked := strings.CutSuffix(text, " (docs/runbooks.md#"+string(cause)+")")
		if remedy, explained := strings.CutPrefix(remedy, "boom. "); !linked || !explained || remedy == "" {
			t.Errorf("%s: %q", cause, text)
		}
	}
	own := &recovery.Fault{Cause: recovery.Busy, Err: errBoom, Remedy: "Wait"}
	if want := "boom. Wait (docs/runbooks.md#busy)"; own.Error() != want {
		t.Errorf("got %q, want %q", own, want)
	}
}

func TestClassifyKeepsAKnownCause(t *testing.T) {
	for want, err := range map[recovery.Cause]error{
		recovery.SinkFailed:       errBoom,
		recovery.HistoryLost:      fmt.Errorf("read: %w", &recovery.Fault{Cause: recovery.HistoryLost, Err: errBoom}),
		recovery.UnreadableLedger: fmt.Errorf("%w: %w", checkpoint.ErrFormat, errBoom),
	} {
		if got := recovery.Classify(err, recovery.SinkFailed); got.Cause != want || !errors.Is(got, errBoom) {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
