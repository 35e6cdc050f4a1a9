package scenarios

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
)

func TestEventFromAnotherDatabaseThanTheCursorsHalts(t *testing.T) {
	w, rs := newWorld(t)
	link, err := faultnet.NewMongoDB(rs.URL())
	w.must(err)
	t.Cleanup(link.Close)
	name := w.db.Name()
	foreign := "t_" + name[2:] // as long as the name, so that the reply stays well formed
	element := func(value string) []byte {
		doc, err := bson.Marshal(bson.M{"db": value})
		w.must(err)
		return doc[4 : len(doc)-1]
	}
	own, prefixed := element(name), element(foreign)
	w.file.MongoURL = link.URL()

	for i, scope := range []struct{ name, database, from, more string }{
		{"collection", name, "orders", ""},
		{"database", name, "orders", "customers"},
		{"cluster", "", name + ".orders", ""},
	} {
		w.file.Name, w.file.Database, w.file.Tables = scope.name, scope.database, map[string]string{"in_" + scope.name: scope.from}
		if scope.more != "" {
			w.file.Tables[scope.more] = scope.more
		}
		w.once()
		w.insert(w.orders, i, i+1)
		link.RewriteReplies(func(reply bson.Raw) bson.Raw { return bytes.ReplaceAll(reply, own, prefixed) })
		if runbook := w.wantHalt("unwatchable"); !strings.Contains(runbook, foreign+".orders") {
			t.Fatalf("a cursor on the %s halted with: %s", scope.name, runbook)
		}
		link.RewriteReplies(nil)
		w.once()
		wantValue(w, `select string_agg(id, ' ') from in_`+scope.name, fmt.Sprint(i))
	}
}
