package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

type item struct {
	ID int `bson:"_id,omitempty"`
	N  int `bson:"n"`
}

func TestApply(t *testing.T) {
	pg := StartPostgres(t)
	execSQL(t, dialPostgres(t, pg.URL()), `create table seen (key text unique deferrable initially deferred)`)
	errNegative := errors.New("negative")
	insertKey := postgres.Project("items", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[item]) error {
		if c.Document.N < 0 {
			return errNegative
		}
		_, err := tx.Exec(ctx, `insert into seen values ($1)`, c.Key)
		return err
	})

	t.Run("fills in what is left out", func(t *testing.T) {
		var got []pipeline.Change[item]
		collect := postgres.ProjectBatch("items", func(_ context.Context, _ postgres.Tx, c []pipeline.Change[item]) error {
			got = append(got, c...)
			return nil
		})
		noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
		for _, c := range []pipeline.Change[item]{
			{Document: &item{ID: 7}},
			{Before: &item{ID: 7}, Document: &item{ID: 7, N: 1}},
			{Before: &item{ID: 7}},
			{Op: pipeline.OpDelete, Key: "k"},
			{Op: pipeline.OpDelete, ID: bson.RawValue{Type: bson.TypeBoolean, Value: []byte{1}}},
			{Document: &item{}, Time: noon},
		} {
			noError(t, Apply(t, pg.Pool(), []pipeline.Change[item]{c}, collect))
		}
		for i, want := range []string{"insert 7", "update 7", "delete 7", "delete k", "delete true", "insert " + got[5].ID.ObjectID().Hex()} {
			c := got[i]
			if string(c.Op)+" "+c.Key != want || c.ID.IsZero() || c.Namespace.String() != "test.items" ||
				(c.Delta != nil) != (c.Op == pipeline.OpUpdate) ||
				c.ClusterTime.Wall().Unix() != c.Time.Unix() || i > 0 && i < 5 && c.ClusterTime <= got[i-1].ClusterTime {
				t.Errorf("change %d, the %s, is %+v", i, want, c)
			}
		}
		if !got[5].Time.Equal(noon) {
			t.Errorf("the given time became %s", got[5].Time)
		}
	})
	t.Run("returns the projector's error and commits nothing", func(t *testing.T) {
		err := Apply(t, pg.Pool(), []pipeline.Change[item]{{Document: &item{}}, {Document: &item{N: -1}}}, insertKey)
		if n := countOf(t, pg, "seen"); !errors.Is(err, errNegative) || n != 0 {
			t.Fatalf("got %v and %d rows", err, n)
		}
	})
	t.Run("returns a refusal of the commit", func(t *testing.T) {
		one := []pipeline.Change[item]{{Document: &item{ID: 1}}}
		noError(t, Apply(t, pg.Pool(), one, insertKey))
		err := Apply(t, pg.Pool(), one, insertKey)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "23505" {
			t.Fatalf("got %v, want a unique violation", err)
		}
	})
	t.Run("gives a copy once to each projector that takes one", func(t *testing.T) {
		got := map[string]string{}
		note := func(name string, options ...postgres.ProjectorOption) postgres.Projector {
			return postgres.Project("items", func(_ context.Context, _ postgres.Tx, c pipeline.Change[item]) error {
				got[name] += fmt.Sprint(c.Op, c.Key, " ")
				return nil
			}, options...)
		}
		noError(t, Apply(t, pg.Pool(), []pipeline.Change[item]{
			{Op: pipeline.OpCopy, Document: &item{ID: 1}}, {Before: &item{ID: 1}}, {Op: pipeline.OpCopy, Document: &item{ID: 2}},
		}, note("a", postgres.NeedsImages()), note("b"), note("c", postgres.Named("c")), note("d", postgres.Named("d"), postgres.NoCopy()),
			postgres.Mirror("items", pgx.Identifier{"copies"})))
		const all = "copy1 delete1 copy2 "
		if !maps.Equal(got, map[string]string{"a": all, "b": all, "c": all, "d": "delete1 "}) || countOf(t, pg, "copies") != 1 {
			t.Errorf("got %q, and %d rows", got, countOf(t, pg, "copies"))
		}
	})
	t.Run("folds an event log", func(t *testing.T) {
		digits := postgres.Fold("events", pgx.Identifier{"numbers"}, func(n int, e item) (int, error) { return 10*n + e.N, nil },
			postgres.EventLog("k", "v"))
		three, err := bson.ParseDecimal128("3.0")
		noError(t, err)
		noError(t, Apply(t, pg.Pool(), []pipeline.Change[bson.M]{
			{Op: pipeline.OpCopy, Document: &bson.M{"k": "a", "v": 1, "n": 7}},
			{Document: &bson.M{"k": "b", "v": 1, "n": 5}},
			{Document: &bson.M{"k": "a", "v": three, "n": 8}},
		}, digits))
		if n := countOf(t, pg, "numbers where (id, sequence, state::text) in (('a', 3, '78'), ('b', 1, '5'))"); n != 2 {
			t.Errorf("%d of the two rows are right", n)
		}
		if Apply(t, pg.Pool(), []pipeline.Change[bson.M]{{Document: &bson.M{"k": "a", "v": 2}}}, digits) == nil {
			t.Error("an event whose sequence does not rise was folded")
		}
	})
	t.Run("routes by namespace", func(t *testing.T) {
		raw, err := bson.Marshal(item{ID: 2})
		noError(t, err)
		noError(t, Apply(t, pg.Pool(), []pipeline.Change[bson.Raw]{
			{Namespace: pipeline.Namespace{Database: "shop", Collection: "carts"}, Document: (*bson.Raw)(&raw)},
		}, insertKey, postgres.Mirror("shop.carts", pgx.Identifier{"carts"})))
		if carts, seen := countOf(t, pg, "carts where id = '2'"), countOf(t, pg, "seen where key = '2'"); carts != 1 || seen != 0 {
			t.Fatalf("the mirror has %d rows, and the other projector %d", carts, seen)
		}
	})
}

func TestChangeThatNoStreamCouldGiveIsRefused(t *testing.T) {
	needs := []pipeline.Need{{Collection: "items", Images: true}, {Collection: "carts", NoCopy: true}}
	items := pipeline.Namespace{Collection: "items"}
	for want, c := range map[string]pipeline.Change[item]{
		"needs an Op":                  {Namespace: items},
		"needs a Namespace":            {Document: &item{}},
		"the collection test.others":   {Namespace: pipeline.Namespace{Collection: "others"}, Document: &item{}},
		"this insert needs a Document": {Namespace: items, Op: pipeline.OpInsert},
		"this delete needs a Before":   {Namespace: items, Op: pipeline.OpDelete},
		"this copy needs a Document":   {Namespace: items, Op: pipeline.OpCopy},
		"a copy has no Before":         {Namespace: items, Op: pipeline.OpCopy, Document: &item{}, Before: &item{}},
		"of carts takes a copy":        {Namespace: pipeline.Namespace{Collection: "carts"}, Op: pipeline.OpCopy, Document: &item{}},
		"not given a drop":             {Namespace: items, Op: pipeline.OpDrop},
	} {
		_, err := handMadeEvents([]pipeline.Change[item]{c}, needs)
		wantErrorText(t, err, want)
	}
}

func TestEventWithoutAPlaceInItsLogIsRefused(t *testing.T) {
	needs := []pipeline.Need{{Collection: "events", EventLog: &pipeline.EventLog{Key: "k", Sequence: "v"}}}
	for _, document := range []bson.M{{"v": 1}, {"k": nil, "v": 1}, {"k": "a"}, {"k": "a", "v": 1.5}} {
		_, err := handMadeEvents([]pipeline.Change[bson.M]{{Document: &document}}, needs)
		wantErrorText(t, err, "lacks a valid key or sequence")
	}
}
