package scenarios

import (
	"encoding/json"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// lastWrites identifies the last write that a client made to MongoDB and to Postgres. A count of oplog entries would
// not do, because it falls when the oplog is trimmed.
func (e *env) lastWrites() string {
	e.t.Helper()
	entry, err := e.mongo.Client().Database("local").Collection("oplog.rs").FindOne(e.t.Context(), bson.M{
		"o.msg": bson.M{"$ne": "periodic noop"}, "ns": bson.M{"$not": bson.Regex{Pattern: `^(config|admin)\.`}},
	}, options.FindOne().SetSort(bson.M{"$natural": -1})).Raw()
	e.must(err)
	last := "the oplog entry " + entry.Lookup("ts").String()
	if e.pg == nil {
		return last
	}
	// Even a write that is rolled back uses a transaction id.
	return last + ", transaction " + queryValue[string](e, `select pg_snapshot_xmax(pg_current_snapshot())::text`)
}

// wantCheck runs `check`, which must exit with the code and write nothing. Each want has the form "SEVERITY: TEXT", and
// some finding of that severity must contain the text.
func (e *env) wantCheck(code int, wants ...string) {
	e.t.Helper()
	before, cmd := e.lastWrites(), e.command("check", "--json")
	var out strings.Builder
	cmd.Stdout = &out
	p := integration.StartProcess(e.t, cmd)
	e.awaitExit(p, code)
	if after := e.lastWrites(); after != before {
		e.t.Fatalf("check has written: from %s to %s", before, after)
	}
	var reply struct {
		Streams []struct{ Findings []pipeline.Remark }
	}
	e.must(json.Unmarshal([]byte(out.String()), &reply))
	var all []pipeline.Remark
	for _, s := range reply.Streams {
		all = append(all, s.Findings...)
	}
	if slices.ContainsFunc(all, func(r pipeline.Remark) bool { return (r.Remedy == "") != (r.Severity == pipeline.SeverityOK) }) {
		e.t.Errorf("a finding lacks its remedy:\n%s", &out)
	}
	for _, want := range wants {
		severity, text, _ := strings.Cut(want, ": ")
		if !slices.ContainsFunc(all, func(r pipeline.Remark) bool {
			return string(r.Severity) == severity && strings.Contains(r.Text+" "+r.Remedy, text)
		}) {
			e.t.Errorf("no finding matches %s:\n%s", want, &out)
		}
	}
}

// stopAutovacuum makes sure that only clients use up transaction ids, which lastWrites relies on.
func (e *env) stopAutovacuum() {
	e.sql(`alter system set autovacuum = off`)
	e.sql(`select pg_reload_conf()`)
}
