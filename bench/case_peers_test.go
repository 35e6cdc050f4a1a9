package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/peers"
	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

func peerRecord(t *testing.T, p peer, order rig.Order) string {
	document, err := bson.MarshalExtJSON(order, true, false)
	must(t, err)
	if p.connector == peers.MongoKafka {
		return fmt.Sprintf(`{"operationType": "insert", "fullDocument": %s}`, document)
	}
	quoted, err := json.Marshal(string(document))
	must(t, err)
	return fmt.Sprintf(`{"after":%s,"op":"c"}`, quoted)
}

func TestAPeersRecordsMustHoldEveryOrder(t *testing.T) {
	known := orderTexts{} // shared, as the workers share it: what it remembers must excuse nothing
	for _, p := range tunedPeers {
		record := func(n int) string { return peerRecord(t, p, rig.NewOrder(n, 0)) }
		changed := rig.NewOrder(1, 0)
		changed.Items[0].Cents++
		repeat := ""
		if p.exactlyOnce {
			repeat = "order 0 is repeated"
		}
		for name, c := range map[string]struct {
			records []string
			want    string
		}{
			"in any order":   {[]string{record(1), record(0)}, ""},
			"repeated":       {[]string{record(0), record(0), record(1)}, repeat},
			"missing":        {[]string{record(1)}, "1 orders have no record"},
			"changed":        {[]string{record(0), peerRecord(t, p, changed)}, "differs from order 1"},
			"beyond the end": {[]string{record(0), record(1), record(2)}, "order 2 is not of the backlog"},
			"an update":      {[]string{strings.NewReplacer(`"insert"`, `"update"`, `"c"`, `"u"`).Replace(record(0))}, "not an insert"},
			"a tombstone":    {[]string{""}, "a record is wrong"},
		} {
			t.Run(p.title+"/"+name, func(t *testing.T) {
				tally := newOrderTally(p, known, 2)
				check := func() error {
					for _, value := range c.records {
						if err := tally.add(nil, []byte(value)); err != nil {
							return err
						}
					}
					return tally.complete()
				}
				if c.want == "" {
					must(t, check())
				} else {
					wantError(t, check(), c.want)
				}
			})
		}
	}
}

func TestAPeerThatCannotBeHadIsNamedAndLeftOut(t *testing.T) {
	dir, err := supervise.NewDir(t.TempDir(), "peers-")
	must(t, err)
	t.Cleanup(func() { must(t, dir.Remove()) })
	var out strings.Builder
	workers, err := startWorkers(t.Context(), &rig.Rig{Dir: dir}, []peer{{title: "No jar"}}, peerBacklog{}, &out)
	must(t, err)
	if len(workers) > 0 || !strings.Contains(out.String(), "No jar could not be had, and is not measured") {
		t.Errorf("got %d workers and:\n%s", len(workers), &out)
	}
}

func TestPeersRunOnlyOnRequest(t *testing.T) {
	for args, want := range map[string]bool{"": false, "-case peers": true} {
		s, err := parseFlags(strings.Fields(args), io.Discard)
		must(t, err)
		if got := slices.ContainsFunc(s.cases, func(c benchCase) bool { return c.name == peersCase.name }); got != want {
			t.Errorf("with the flags %q, the peers run: %t", args, got)
		}
	}
}
