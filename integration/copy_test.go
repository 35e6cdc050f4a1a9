package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// historyOf reads "+a1 ~a2 -a3 =a4" as an insert, an update, a delete and a copy of a, in those seconds.
func historyOf(script string) (changes []change) {
	ops := map[byte]pipeline.Op{'+': pipeline.OpInsert, '~': pipeline.OpUpdate, '-': pipeline.OpDelete, '=': pipeline.OpCopy}
	for word := range strings.FieldsSeq(script) {
		changes = append(changes, newChange("c", word[1:2], ops[word[0]], checkpoint.NewTime(uint32(word[2]-'0'), 0), nil, nil))
	}
	return changes
}

func TestExpectedChangesFollowFromTheCopy(t *testing.T) {
	// The document a exists at the start, and the copy has ended by second 5.
	for _, c := range []struct{ source, got, want string }{
		{"~a1 ~a2 ~a3", "=a2 ~a3", ""},
		{"~a1 ~a2 ~a3", "=a2 ~a2 ~a3", "invented: the update of c a at 2.0"},
		{"~a1 ~a2 ~a3", "=a1 ~a3", "lost: the update of c a at 2.0"},
		{"~a1 ~a2 ~a3", "~a3 =a2", "out of order: the copy of c a"},
		{"~a3", "=a2 ~a3 =a4", "doubled: the copy of c a at 4.0"},
		{"", "", "lost: the copy of c a"},
		{"~a3", "~a3", "lost: the copy of c a"},
		{"-a3", "-a3", "lost: the copy of c a"},
		{"-a6", "", "lost: the copy of c a"},
		{"~a1 -a2", "", ""},
		{"-a2", "=a3", "invented: the copy of c a"},
		{"-a2 +a3 ~a4", "+a3 ~a4", ""},
		{"-a2 +a3 ~a4", "=a3 ~a4", ""},
		{"-a2 +a3 ~a4", "~a4", "lost: the insert of c a at 3.0"},
		{"+b2 -b3", "=a1", ""},
		{"+b2 -b3", "=a1 +b2", "lost: the delete of c b"},
		{"+b2", "=a1", "lost: the insert of c b"},
		{"+b6 -b7", "=a1", "lost: the insert of c b"},
		{"+b2", "=a1 +b2 =b3", "invented: the insert of c b"},
	} {
		t.Run(c.source+" as "+c.got, func(t *testing.T) {
			got := historyOf(c.got)
			want, err := expectedChanges([]document{{collection: "c", key: "a"}}, historyOf(c.source), got, func(document) bool { return true }, checkpoint.NewTime(5, 0))
			if err == nil {
				err = compareChanges(want, got, true)
			}
			if c.want == "" {
				noError(t, err)
			} else {
				wantErrorText(t, err, c.want)
			}
		})
	}
}

func testCopy(t *testing.T, rs *ReplicaSet, pg *Postgres) {
	const orders = 120
	count := func(name string, options ...postgres.ProjectorOption) postgres.Projector {
		return postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
			step := map[pipeline.Op]int{pipeline.OpCopy: 1, pipeline.OpInsert: 1, pipeline.OpDelete: -1}[c.Op]
			_, err := tx.Exec(ctx, `insert into steps values ($1, $2)`, name, step)
			return err
		}, options...)
	}
	s := Scenario{
		MongoDB: rs, Postgres: pg, Seed: 42, Copy: true, Faults: []Fault{CutPostgres},
		Projectors: []postgres.Projector{count("unnamed")},
		Setup: func(ctx context.Context, db Databases) error {
			existing := make([]bson.M, orders)
			for i := range existing {
				existing[i] = bson.M{"_id": i}
			}
			_, err := db.MongoDB.Collection("orders").InsertMany(ctx, existing)
			_, sqlErr := db.Postgres.Exec(ctx, `drop table if exists steps, mirrored; create table steps (name text, step int)`)
			return errors.Join(err, sqlErr)
		},
		Workload: func(ctx context.Context, r Round) (err error) {
			if one := (bson.M{"_id": r.Rand.IntN(orders + 20)}); r.Rand.IntN(4) == 0 {
				_, err = r.MongoDB.Collection("orders").DeleteOne(ctx, one)
			} else {
				_, err = r.MongoDB.Collection("orders").UpdateOne(ctx, one, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			}
			return err
		},
	}

	t.Run("passes every kind of target, with faults in the copy", func(t *testing.T) {
		s := s
		s.Lanes, s.Faults = 2, []Fault{LoseCommitReply, RestartStream}
		s.Projectors = []postgres.Projector{
			count("unnamed"), count("named", postgres.Named("named")), count("late", postgres.Named("late"), postgres.NoCopy()),
			postgres.Mirror("orders", pgx.Identifier{"mirrored"}),
		}
		s.Check = func(ctx context.Context, db Databases) error {
			n, err := db.MongoDB.Collection("orders").CountDocuments(ctx, bson.M{})
			var got string
			err = errors.Join(err, db.Postgres.QueryRow(ctx, `select string_agg(sum, ' ' order by name) || ' ' || (select count(*) from mirrored)
				from (select name, sum(step)::text from steps group by name) s`).Scan(&got))
			if want := fmt.Sprint(n-orders, n, n, n); err == nil && got != want {
				err = fmt.Errorf("the counts are %s, want %s", got, want)
			}
			return err
		}
		log := &logged{TB: t}
		Failover(log, s)
		if !strings.Contains(log.text.String(), "inside the transaction of the copy of orders") {
			t.Error("no fault struck in the copy")
		}
	})
	t.Run("notices a copy that is not the document", func(t *testing.T) {
		s := s
		other, err := bson.Marshal(bson.M{"n": -1})
		noError(t, err)
		s.wrapSink = func(sink pipeline.Sink) pipeline.Sink {
			return damagedSink{sink, func(e []pipeline.Event) []pipeline.Event {
				if e[0].Op == pipeline.OpCopy {
					e[0].Document = other
				}
				return e
			}}
		}
		wantErrorText(t, failover(t, s), "is not the document as it was then")
	})
	t.Run("needs documents", func(t *testing.T) {
		s := s
		s.Setup = nil
		wantErrorText(t, failover(t, s), "Setup wrote no document")
	})
}
