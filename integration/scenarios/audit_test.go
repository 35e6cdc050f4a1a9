package scenarios

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestAuditSendsFewCommandsAndNeedsFewPrivileges(t *testing.T) {
	t.Parallel()
	rs := integration.StartReplicaSet(t, integration.Auth())
	e := envOn(t, rs, nil)
	sent := map[string]int{}
	connect := func(address string) *mongo.Client {
		return e.connectWithMonitor(address, &event.CommandMonitor{
			Started: func(_ context.Context, ev *event.CommandStartedEvent) { sent[ev.CommandName]++ },
		})
	}
	auditor := func(source *mongodb.Source, need pipeline.Need) func() string {
		feed, err := source.Feed(pipeline.Request{Stream: "s", Needs: []pipeline.Need{need}})
		e.must(err)
		return func() string {
			clear(sent)
			warnings, err := feed.(pipeline.Auditor).Audit(t.Context())
			e.must(err)
			return strings.Join(warnings, " ")
		}
	}
	wantSent := func(want map[string]int) {
		t.Helper()
		if !maps.Equal(sent, want) {
			t.Errorf("an audit sent %v, want %v", sent, want)
		}
	}
	for i := range 15 {
		e.insertRange(rs.Client().Database(fmt.Sprint("tenant", i)).Collection("orders"), 0, 1)
		e.insertRange(e.db.Collection(fmt.Sprint("orders", i)), 0, 1)
	}
	everything := regexp.MustCompile("")
	all := pipeline.Need{Pattern: everything, Exclusions: []pipeline.Exclusion{{Setting: "exclude_fields", Pattern: everything, Paths: []string{"n"}}}}
	root := connect(rs.URL())

	audit := auditor(mongodb.Watch(root.Database(e.db.Name())), all)
	audit()
	wantSent(map[string]int{"hello": 1, "listCollections": 1, "aggregate": 1})
	audit()
	wantSent(map[string]int{"hello": 1, "listCollections": 1})

	// A cluster's databases are listed in turn, so two audits reach each of the 16.
	audit = auditor(mongodb.WatchCluster(root), all)
	audit()
	e.createTimeSeries("readings")
	e.wantText(audit()+audit(), e.db.Name()+".readings")
	wantSent(map[string]int{"hello": 1, "listDatabases": 1, "listCollections": 10})

	resource := bson.M{"db": e.db.Name(), "collection": "later"}
	e.adminCommand(bson.D{{Key: "createRole", Value: "one"}, {Key: "roles", Value: bson.A{}},
		{Key: "privileges", Value: bson.A{bson.M{"resource": resource, "actions": bson.A{"find", "changeStream"}}}}})
	e.adminCommand(bson.D{{Key: "createUser", Value: "one"}, {Key: "pwd", Value: "pw"}, {Key: "roles", Value: bson.A{"one"}}})
	limited := connect(editURL(t, rs.URL(), func(u *url.URL) { u.User = url.UserPassword("one", "pw") }))
	audit = auditor(mongodb.WatchCollection(limited.Database(e.db.Name()).Collection("later")), pipeline.Need{Collection: "later"})
	e.wantText(audit(), "later does not exist")
	e.insertRange(e.db.Collection("later"), 0, 1)
	if warnings := audit(); warnings != "" {
		t.Errorf("the collection exists, and the audit says: %s", warnings)
	}
}
