package postgres_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestFold(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"writes each row once a span":                 foldWritesEachRowOnce,
		"keeps no half-changed state":                 foldKeepsNoHalfChangedState,
		"reads large states in groups":                foldReadsLargeStates,
		"finds and repairs each kind of damage":       foldIsVerifiedAndRepaired,
		"follows an aggregate that spans some chunks": foldReplayFollowsWrites,
		"is refused if it is not valid":               invalidFoldsAreRefused,
	})
}

// word is an event. The text "error" or "panic" makes it bad.
type word struct {
	Of   string `bson:"of"`
	N    int64  `bson:"n"`
	Text string `bson:"text"`
}

// sentence is a state whose text shows the order of its events.
type sentence struct {
	Text   string         `json:"text"`
	Counts map[string]int `json:"counts"`
}

func addWord(s sentence, w word) (sentence, error) {
	if s.Counts == nil {
		s.Counts = map[string]int{}
	}
	s.Counts["words"]++ // This changes the state before it can fail.
	switch w.Text {
	case "error":
		return s, errors.New("it is refused")
	case "panic":
		panic("it is unexpected")
	}
	s.Text += w.Text
	return s, nil
}

var wordLog = postgres.EventLog("of", "n")

const allSentences = `select concat(id, sequence, '=', state->>'text', '/', state->'counts'->'words') from sentences order by id`

func (r *harness) startFold(park bool) {
	r.start(park, postgres.Fold("orders", pgx.Identifier{"sentences"}, addWord, wordLog))
	r.must(r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: "s", Group: "s"}))
}

// words returns events that are written as "a1=x": the aggregate a, the sequence 1 and the text x.
func words(list string) (events []pipeline.Event) {
	for i, text := range strings.Fields(list) {
		of, n := text[:1], int64(text[1]-'0')
		e := insert(i, "of", of, "n", n, "text", text[3:])
		e.Logs = []pipeline.LogEntry{{Target: "sentences", Log: &pipeline.EventLog{Key: "of", Sequence: "n"}, Aggregate: of, Sequence: n}}
		e.Position = at(fmt.Sprint("p", i)).Position
		events = append(events, e)
	}
	return events
}

func foldWritesEachRowOnce(r *harness) {
	r.startFold(halting)
	r.sql(`create table writes (id text);
create function count_write() returns trigger language plpgsql as $$ begin insert into writes values (new.id); return null; end $$;
create trigger count_write after insert or update on sentences for each row execute function count_write()`)
	r.span(words("a0=x b1=p a1=y a2=z")...)
	r.span(words("b2=q c1=m b5=r")...)
	r.want(allSentences, "a2=xyz/3 b5=pqr/3 c1=m/1")
	r.want(`select id from writes order by id`, "a b b c")
	r.wantFault(r.trySpan(words("b5=s")...), recovery.BadEvent, "does not rise")

	r.sql(`update sentences set state = '[]' where id = 'c'`)
	r.wantFault(r.trySpan(words("c2=n")...), recovery.BadEvent, "unreadable", "raise the Fold's Version")
}

func foldKeepsNoHalfChangedState(r *harness) {
	r.startFold(halting)
	r.span(words("a1=x")...)
	r.wantFault(r.trySpan(words("b1=p a2=y a3=panic")...), recovery.BadEvent, "_id 2 ", "fold_test.go", "it is unexpected")
	r.want(allSentences, "a1=x/1")

	r.startFold(parking)
	r.span(words("b1=p a2=y a3=panic c1=error b2=q a4=z c2=m d1=\x00")...)
	r.span(words("a5=z b3=r")...)
	r.want(allSentences, "a2=xy/2 b3=pqr/3")
	r.want(`select count(*) from tidemark.parked`, "6")
}

func foldReadsLargeStates(r *harness) {
	r.startFold(halting)
	r.sql(`insert into sentences select id, 1, jsonb_build_object('text', repeat(id, case id when 'c' then 1 else 3000000 end))
from unnest('{a,b,c,d}'::text[]) id`)
	r.span(words("d2=! c2=! e2=! b2=! a2=! d3=?")...)
	r.want(`select concat(length(state->>'text'), right(state->>'text', 3)) from sentences order by id`, "3000001aa! 3000001bb! 2c! 3000002d!? 1!")
}

func foldIsVerifiedAndRepaired(r *harness) {
	r.startFold(parking)
	log := words("a1=x a2=y b1=p c1=m d1=k e1=u e2=error f1=v g1=w")
	r.span(log...)
	want := r.value(allSentences)
	r.sql(`update sentences set state = state || '{"text": "yx"}' where id = 'a'; delete from sentences where id = 'b';
update sentences set sequence = 9 where id = 'g'; insert into sentences values ('cc', 1, '{}')`)
	for _, mode := range []pipeline.WalkMode{pipeline.WalkVerify, pipeline.WalkRepair} {
		walk := r.beginWalk("sentences", mode)
		r.span(chunkOf(walk, log[:1]...)...)
		r.span(chunkOf(walk, log[1:]...)...)
		r.wantFindings(r.finish(walk), "missing b; extra cc; different a g; unfit e")
	}
	r.want(allSentences, want)

	// A repair must not apply an event that is still parked, although the function now accepts it.
	walk := r.beginWalk("sentences", pipeline.WalkRepair)
	r.span(chunkOf(walk, words("a1=x a2=y b1=p c1=m d1=k e1=u e2=fixed f1=v g1=w")...)...)
	r.wantFindings(r.finish(walk), "unfit e")
	r.want(allSentences, want)
}

func foldReplayFollowsWrites(r *harness) {
	r.startFold(halting)
	for mode, want := range map[pipeline.WalkMode]string{pipeline.WalkVerify: "b4=-tu/4", pipeline.WalkRepair: "b4=pqtu/4"} {
		r.sql(`truncate sentences`)
		r.span(words("a1=s a2=t a3=u b1=p b2=q")...)
		r.sql(`update sentences set state = state || '{"text": "-"}' where id = 'b'`)
		walk := r.beginWalk("sentences", mode)
		r.span(chunkOf(walk, words("a1=s")...)...)
		r.span(words("a4=v")...) // The walk has yet to read the events before this one.
		r.span(chunkOf(walk, words("a2=t a3=u a4=v")...)...)
		r.span(words("a5=w a6=x")...) // On shards, the walk's cursor can pass a5 and leave it to the stream.
		r.span(chunkOf(walk, words("a6=x")...)...)
		r.span(words("a7=y")...)
		r.span(chunkOf(walk, words("b1=p b2=q")...)...)
		r.span(words("a8=z b3=t c1=m")...) // These follow the last chunk.
		r.span(words("b4=u")...)
		r.wantFindings(r.finish(walk), "different b")
		r.want(allSentences, "a8=stuvwxyz/8 "+want+" c1=m/1")
	}
}

func invalidFoldsAreRefused(r *harness) {
	name := pgx.Identifier{"sentences"}
	valid := postgres.Fold("orders", name, addWord, wordLog)
	for text, projectors := range map[string][]postgres.Projector{
		"needs the option EventLog": {postgres.Fold("orders", name, addWord)},
		"function is nil":           {postgres.Fold[sentence, word]("orders", name, nil, wordLog)},
		"is not valid":              {postgres.Fold("orders", nil, addWord, wordLog, postgres.Named("sentences"))},
		"unsupported type":          {postgres.Fold("orders", name, func(s func(), _ word) (func(), error) { return s, nil }, wordLog)},
		"two Folds":                 {valid, valid},
		"NoCopy":                    {postgres.Fold("orders", name, addWord, wordLog, postgres.NoCopy())},
	} {
		r.wantFault(r.prepare(projectors...), recovery.Misconfigured, text)
	}
}
