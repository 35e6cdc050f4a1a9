package scenarios

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestServerSendsOnlyTheWatchedCollections(t *testing.T) {
	e, rs := newEnv(t)
	watched := []string{"orders", "orders.old", "Zürich 1"}
	var collections []*mongo.Collection
	for _, name := range slices.Concat(watched, []string{"order", "orders2", "Orders", "old"}) {
		collections = append(collections, e.db.Collection(name))
	}
	collections = append(collections, rs.Database().Collection("orders"))

	var sent sync.Map // This holds each namespace for which the server has sent a document.
	client := e.connectWithMonitor(e.mongo.URL(), &event.CommandMonitor{
		Succeeded: func(_ context.Context, ev *event.CommandSucceededEvent) {
			batch, _ := ev.Reply.Lookup("cursor", "nextBatch").ArrayOK()
			events, _ := batch.Values()
			for _, event := range events {
				if !event.Document().Lookup("fullDocument").IsZero() {
					sent.Store(event.Document().Lookup("ns").String(), true)
				}
			}
		},
	})
	database := mongodb.Watch(client.Database(e.db.Name()), mongodb.StartNow())

	for i, tc := range []struct {
		source *mongodb.Source
		prefix string
		names  []string
	}{
		{database, "", watched[:1]},
		{database, "", watched},
		{mongodb.WatchCluster(client, mongodb.StartNow()), e.db.Name() + ".", watched},
	} {
		e.sql(`drop schema if exists tidemark cascade`)
		var seen recorder[bson.Raw]
		var projectors []postgres.Projector
		for _, name := range tc.names {
			projectors = append(projectors, seen.project(tc.prefix+name))
		}
		sink := e.sink(projectors...)
		e.runLibraryOnce(tc.source, sink)
		insert := func(ctx context.Context, id int) error {
			for _, c := range collections {
				if _, err := c.InsertOne(ctx, bson.M{"_id": id}); err != nil {
					return err
				}
			}
			return nil
		}
		e.must(insert(t.Context(), 2*i))
		e.transact(func(ctx context.Context) error { return insert(ctx, 2*i+1) })
		sent.Clear()
		e.runLibraryOnce(tc.source, sink)

		var got []string
		for _, c := range seen.changes {
			got = append(got, c.Namespace.Collection)
		}
		var from []string
		for ns := range sent.Range {
			from = append(from, fmt.Sprint(ns))
		}
		if !slices.Equal(got, slices.Concat(tc.names, tc.names)) || len(from) != len(tc.names) {
			t.Errorf("watching %s%q gave %q, and the server sent documents of %s", tc.prefix, tc.names, got, from)
		}
	}
}

func TestEventFromAnUnwatchedDatabaseHalts(t *testing.T) {
	e, _ := newEnv(t)
	link := e.linkToMongo()
	name := e.db.Name()
	foreign := "t_" + name[2:] // It is as long as the real name, so that the reply stays well formed.
	element := func(value string) []byte {
		doc, err := bson.Marshal(bson.M{"db": value})
		e.must(err)
		return doc[4 : len(doc)-1]
	}
	own, prefixed := element(name), element(foreign)
	e.config.MongoURL = link.URL()

	for i, scope := range []struct{ name, database, from, more string }{
		{"collection", name, "orders", ""},
		{"database", name, "orders", "customers"},
		{"cluster", "", name + ".orders", ""},
	} {
		e.config.Name, e.config.Database, e.config.Tables = scope.name, scope.database, map[string]string{"in_" + scope.name: scope.from}
		if scope.more != "" {
			e.config.Tables[scope.more] = scope.more
		}
		e.runOnce()
		e.insertRange(e.orders, i, i+1)
		link.RewriteReplies(func(reply bson.Raw) bson.Raw { return bytes.ReplaceAll(reply, own, prefixed) })
		if runbook := e.wantHalt("unwatchable"); !strings.Contains(runbook, foreign+".orders") {
			t.Fatalf("a cursor on the %s halted with: %s", scope.name, runbook)
		}
		link.RewriteReplies(nil)
		e.runOnce()
		wantValue(e, `select string_agg(id, ' ') from in_`+scope.name, fmt.Sprint(i))
	}
}
