package rig

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const maxExamples = 5 // of each kind of difference, in an error

const findDifferences = `
select count(e.id), count(t.id),
       array_agg(id order by id) filter (where e.id is not null and t.id is not null and e.doc is distinct from t.doc),
       array_agg(id order by id) filter (where t.id is null),
       array_agg(id order by id) filter (where e.id is null)
from expected e full join %s t using (id)`

// Comparison says how a table differs from its collection.
type Comparison struct {
	Documents, Rows int
	// The ids of rows that differ from their document, of documents with no row, and of rows with no document.
	Damaged, Missing, Extra []string
}

// Err describes the differences, and is nil if there are none.
func (c Comparison) Err() error {
	var found []string
	add := func(kind string, ids []string) {
		if len(ids) > 0 {
			found = append(found, fmt.Sprintf("%d %s (such as %s)", len(ids), kind, strings.Join(ids[:min(len(ids), maxExamples)], ", ")))
		}
	}
	add("damaged", c.Damaged)
	add("missing", c.Missing)
	add("extra", c.Extra)
	if len(found) == 0 {
		return nil
	}
	return fmt.Errorf("the rows differ from the documents: %s", strings.Join(found, ", "))
}

// Compare checks every field of every document against its row, while neither side is written to.
// Postgres compares the JSON, so the order of keys and the spelling of numbers do not count.
func (r *Rig) Compare(ctx context.Context, collection *mongo.Collection, table string) (Comparison, error) {
	comparisons, err := r.CompareEach(ctx, collection, table)
	if err != nil {
		return Comparison{}, err
	}
	return comparisons[0], nil
}

// CompareEach is Compare for several tables of one collection, which it reads once.
func (r *Rig) CompareEach(ctx context.Context, collection *mongo.Collection, tables ...string) ([]Comparison, error) {
	comparisons := make([]Comparison, len(tables))
	err := pgx.BeginFunc(ctx, r.Postgres, func(tx pgx.Tx) error {
		err := loadExpected(ctx, tx, collection)
		for i := 0; i < len(tables) && err == nil; i++ {
			c := &comparisons[i]
			err = tx.QueryRow(ctx, fmt.Sprintf(findDifferences, pgx.Identifier{tables[i]}.Sanitize())).
				Scan(&c.Documents, &c.Rows, &c.Damaged, &c.Missing, &c.Extra)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("compare the collection %s with %s: %w", collection.Name(), strings.Join(tables, " and "), err)
	}
	return comparisons, nil
}

// CompareView returns an error unless a table has exactly the rows of a query, each as often. It reads both in one snapshot.
func (r *Rig) CompareView(ctx context.Context, table, query string) error {
	var missing, extra int
	err := r.Postgres.QueryRow(ctx, fmt.Sprintf(`with answer as (%s)
select (select count(*) from (table answer except all table %[2]s) r), (select count(*) from (table %[2]s except all table answer) r)`,
		query, pgx.Identifier{table}.Sanitize())).Scan(&missing, &extra)
	if err != nil {
		return fmt.Errorf("compare the view %s with its query: %w", table, err)
	}
	if missing+extra > 0 {
		return fmt.Errorf("the view %s differs from its query: %d rows are missing, and %d are extra", table, missing, extra)
	}
	return nil
}

func loadExpected(ctx context.Context, tx pgx.Tx, collection *mongo.Collection) error {
	// External storage spares the attempt to compress large documents, and the memory spares the join the disk.
	if _, err := tx.Exec(ctx, `set local work_mem = '512MB'; set local jit = off; set local synchronous_commit = off;
		create temporary table expected (id text, doc jsonb) on commit drop;
		alter table expected alter doc set storage external`); err != nil {
		return err
	}
	cursor, err := collection.Find(ctx, bson.D{})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx) //nolint:errcheck // it has only been read
	_, err = tx.CopyFrom(ctx, pgx.Identifier{"expected"}, []string{"id", "doc"}, pgx.CopyFromFunc(func() ([]any, error) {
		if !cursor.Next(ctx) {
			return nil, cursor.Err()
		}
		row, err := RowOf(cursor.Current)
		return []any{row.ID, row.Doc}, err
	}))
	return err
}
