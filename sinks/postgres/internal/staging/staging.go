// Package staging creates the tables that postgres.Tables defines, and replaces them in a rebuild.
//
// The new tables are made in a schema of their own, the staging schema, where a projector finds them through the search
// path. So they, their indexes and their sequences have their final names from the start. The swap drops the old tables
// and moves the new ones into their schema.
package staging

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Definition says how a target's tables are made.
type Definition struct {
	SQL string
	// Schema is where readers find the tables. If it is empty, the search path decides.
	Schema string
}

// Fingerprint identifies the definition. Indentation, blank lines and the kind of line ending do not count.
func (d Definition) Fingerprint() string {
	parts := []string{d.Schema}
	for line := range strings.Lines(d.SQL) {
		if line = strings.TrimSpace(line); line != "" {
			parts = append(parts, line)
		}
	}
	return digest(parts...)
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:10])
}

// Tables are the tables of one target of one stream.
type Tables struct {
	Definition
	// Group is the stream's name, which the partitions of a Kafka source share.
	Group, Target string
	// InSink reports whether the sink has a target with this name.
	InSink func(target string) bool
	// Pool has the settings for any extra connections of a swap.
	Pool *wire.Pool
	// BeforeLocks, if set, is the last work on the new tables. It is rolled back if the swap then meets an obstacle.
	BeforeLocks func() error
}

// SchemaPrefix begins the name of every staging schema.
const SchemaPrefix = "tidemark_new_"

// NewTable returns the qualified name that one of the new tables has until the swap.
func (t Tables) NewTable(name string) pgx.Identifier { return pgx.Identifier{t.stagingSchema(), name} }

// Discard returns the statement that drops any new tables.
func (t Tables) Discard() wire.Statement {
	return wire.SQL("drop schema if exists " + t.stagingSchema() + " cascade")
}

// stagingSchema returns a name that needs no quotes, and that occurs in no other name.
func (t Tables) stagingSchema() string { return SchemaPrefix + digest(t.Group, t.Target) }

const (
	currentPath = `select current_setting('search_path')`
	prependPath = `select set_config('search_path', concat_ws(', ', $1, nullif(current_setting('search_path'), '')), true)`
	setPath     = `select set_config('search_path', $1, true)`
)

// WithNew calls f with the new tables first in the search path. If there are none, f finds the live ones. After an
// error, the caller must roll back to restore the path.
func (t Tables) WithNew(ctx context.Context, s *wire.Session, f func() error) error {
	first := t.stagingSchema()
	if t.Schema != "" {
		first += ", " + wire.Quote(t.Schema)
	}
	var path wire.Result
	if err := s.Exec(ctx, wire.SQL(currentPath).Into(&path), wire.SQL(prependPath, wire.Text(first))); err != nil {
		return wire.InternalFault("set the search path", err)
	}
	if err := f(); err != nil {
		return err
	}
	return wire.InternalFault("restore the search path", s.Exec(ctx, wire.SQL(setPath, wire.Text(string(path[0][0])))))
}

const (
	recordFormat = 1
	// recordPrefix begins a name that no table has.
	recordPrefix = "tables of "

	readRecord  = `select mapped from tidemark.tables where name = $1`
	storeRecord = `insert into tidemark.tables (name, mapped) values ($1, $2::json) on conflict (name) do update set mapped = excluded.mapped`
	// lockRecord makes the partitions of one source take turns.
	lockRecord = `select pg_advisory_xact_lock(hashtextextended($1, 0))`
)

// record is what is stored about a target's tables, in a row of tidemark.tables.
type record struct {
	Format int    `json:"format"`
	Group  string `json:"group"`
	Target string `json:"target"`
	// Live lists the objects that readers use, and Fingerprint identifies their definition. Both are empty while the
	// tables are ones that something else has made.
	Live        []object `json:"live,omitempty"`
	Fingerprint string   `json:"fingerprint,omitempty"`
	// Replaced says that another target has since put its own tables in their place.
	Replaced bool `json:"replaced,omitempty"`
	// Earlier lists, until the first swap, the transactions whose snapshots are older than the live tables.
	Earlier []string `json:"earlier,omitempty"`

	// Filling counts the streams whose walks into the new tables have not ended.
	Filling int `json:"filling,omitempty"`
	// Tries counts the tries to swap the new tables, and Readers lists the transactions that must end before the next.
	Tries   int      `json:"tries,omitempty"`
	Readers []string `json:"readers,omitempty"`
	// Timeouts counts the tries that did not get their locks in time.
	Timeouts int `json:"timeouts,omitempty"`
}

func (t Tables) recordName() wire.Param { return wire.Text(recordPrefix + t.stagingSchema()) }

// read returns the record, or a new one. It first runs the statements.
func (t Tables) read(ctx context.Context, s *wire.Session, first ...wire.Statement) (*record, error) {
	var rows wire.Result
	r := &record{Format: recordFormat, Group: t.Group, Target: t.Target}
	if err := s.Exec(ctx, append(first, wire.SQL(readRecord, t.recordName()).Into(&rows))...); err != nil || len(rows) == 0 {
		return r, err
	}
	return r, ledger.Decode(rows[0][0], r, recordFormat, "the record of the tables of "+t.Target)
}

// lock returns the record, which no other transaction can change until this one ends.
func (t Tables) lock(ctx context.Context, s *wire.Session) (*record, error) {
	return t.read(ctx, s, wire.SQL(lockRecord, t.recordName()))
}

func (t Tables) store(ctx context.Context, s *wire.Session, r *record) error {
	return s.Exec(ctx, wire.SQL(storeRecord, t.recordName(), wire.Text(ledger.Encode(r))))
}
