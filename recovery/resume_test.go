package recovery_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func at(place byte) checkpoint.Position { return checkpoint.Position{}.At([]byte{place}) }

func causeOf(err error) recovery.Cause {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		return fault.Cause
	}
	return ""
}

func TestResumeChoosesTheMethod(t *testing.T) {
	for _, c := range []struct {
		mark checkpoint.Checkpoint
		want recovery.Method
	}{
		{checkpoint.Checkpoint{Token: "t", Fingerprint: "now"}, recovery.ResumeAfter},
		{checkpoint.Checkpoint{Token: "t", Fingerprint: "now", Invalidated: true}, recovery.StartAfter},
		{checkpoint.Checkpoint{Fingerprint: "now"}, recovery.StartAt},
		{checkpoint.Checkpoint{Token: "t", Fingerprint: "old"}, recovery.StartAt},
		{checkpoint.Checkpoint{Token: "t", Fingerprint: "old", Invalidated: true}, recovery.StartAt},
	} {
		if intent, err := recovery.Resume(c.mark, recovery.Facts{Fingerprint: "now"}); err != nil || intent.Method != c.want {
			t.Errorf("%+v: got %s, %v; want %s", c.mark, intent.Method, err, c.want)
		}
		if _, err := recovery.Resume(c.mark, recovery.Facts{Source: "other"}); causeOf(err) != recovery.SourceChanged {
			t.Errorf("%+v on another cluster: %v", c.mark, err)
		}
	}
}

func TestCheckSaysWhyItRejects(t *testing.T) {
	type opening = recovery.Opening
	type ledger = checkpoint.Ledger
	for _, c := range []struct {
		want  string
		spoil func(*opening, *ledger)
	}{
		{"no checkpoint", func(_ *opening, l *ledger) { *l = nil }},
		{"the source is other", func(o *opening, _ *ledger) { o.Source = "other" }},
		{"stored position", func(o *opening, _ *ledger) { o.DropThrough = at(4) }},
		{"stored position", func(o *opening, l *ledger) { o.DropThrough = l.Furthest() }},
		{"not the stored one", func(o *opening, _ *ledger) { o.Token = "stale" }},
		{"not the stored one", func(o *opening, l *ledger) { o.Token, (*l)[1].Checkpoint.Token = "", "" }},
		{"filter has changed", func(o *opening, _ *ledger) { o.Fingerprint = "new" }},
		{"needs startAfter", func(_ *opening, l *ledger) { (*l)[1].Checkpoint.Invalidated = true }},
		{"stored time", func(o *opening, _ *ledger) { o.Method, o.Time = recovery.StartAt, 51 }},
		{"method is unknown", func(o *opening, _ *ledger) { o.Method = "" }},
	} {
		l := checkpoint.NewLedger(checkpoint.Checkpoint{Position: at(5), Time: 50, Token: "t", Source: "rs0", Fingerprint: "f"}, 2)
		l[0].Checkpoint.Position = at(9)
		o := opening{Method: recovery.ResumeAfter, Token: "t", DropThrough: at(5), Source: "rs0", Fingerprint: "f"}
		if err := recovery.Check(o, l); err != nil {
			t.Fatalf("the right opening: %v", err)
		}
		c.spoil(&o, &l)
		if err := recovery.Check(o, l); causeOf(err) != recovery.ResumeRejected || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// If the two disagreed on a ledger that had not changed, the stream would be rejected for ever.
func TestCheckAcceptsAnIntentOnlyForItsOwnMark(t *testing.T) {
	for seed := range uint64(2000) {
		dice := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...string) string { return choices[dice.IntN(len(choices))] }
		draw := func() checkpoint.Checkpoint {
			return checkpoint.Checkpoint{
				Position: at(byte(dice.IntN(3))), Time: checkpoint.Time(dice.IntN(2)), Token: pick("", "t", "u"),
				Invalidated: dice.IntN(2) == 0, Source: "rs0", Fingerprint: pick("f", "g"),
			}
		}
		mark, other, facts := draw(), draw(), recovery.Facts{Source: "rs0", Fingerprint: pick("f", "g")}
		intent, err := recovery.Resume(mark, facts)
		opening := recovery.Opening{
			Method: intent.Method, Token: intent.From.Token, Time: intent.From.Time, DropThrough: intent.From.Position,
			Source: facts.Source, Fingerprint: facts.Fingerprint,
		}
		if err = errors.Join(err, recovery.Check(opening, checkpoint.NewLedger(mark, 1))); err != nil {
			t.Fatalf("seed %d: %+v under %+v: %v", seed, mark, facts, err)
		}
		if other.Position != mark.Position && recovery.Check(opening, checkpoint.NewLedger(other, 1)) == nil {
			t.Fatalf("seed %d: %+v was accepted for %+v", seed, opening, other)
		}
	}
}
