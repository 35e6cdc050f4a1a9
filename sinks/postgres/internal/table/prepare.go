package table

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A transaction holds its locks until it ends, and by default Postgres has room for only 64 locks for each connection that
// it allows. So the work on many tables is divided into transactions of these sizes.
const (
	// MaxReadTogether is how many tables one transaction reads. It locks each of them and its indexes.
	MaxReadTogether = 256
	// maxCreatedTogether is how many tables one transaction creates. Each takes about six locks.
	maxCreatedTogether = 64
)

// LimitLocksBriefly makes the transaction give up on a locked table almost at once.
const LimitLocksBriefly = `select set_config('lock_timeout', '200ms', true)`

// FirstWithin returns how many of the first mirrors have at most that many tables. It counts the first mirror in any case.
func FirstWithin(mirrors []*Mirror, tables int) int {
	for i, m := range mirrors {
		tables -= len(m.Relations)
		if tables < 0 {
			return max(i, 1)
		}
	}
	return len(mirrors)
}

// Prepare creates the mirrors' tables that are missing, and makes the checks that apply whatever the mappings are.
func (set *Set) Prepare(ctx context.Context, s *wire.Session, mirrors []*Mirror) error {
	missing, err := set.Missing(ctx, s, mirrors)
	for err == nil && len(missing) > 0 {
		missing, err = set.CreateFirst(ctx, s, missing)
	}
	return err
}

// Missing returns the mirrors that lack a table. It returns a fault if a table exists that no mapping can use.
func (set *Set) Missing(ctx context.Context, s *wire.Session, mirrors []*Mirror) (missing []*Mirror, err error) {
	byMirror := make([][]*storedTable, len(mirrors))
	for i, m := range mirrors {
		byMirror[i] = m.storedTables()
	}
	tables := slices.Concat(byMirror...)
	err = s.Exec(ctx, wire.Merge(readBasics(tables, false))...)
	if err == nil {
		err = set.readRest(ctx, s, tables, false)
	}
	if err != nil && len(mirrors) > 1 && s.Usable() { // find the table that the error is about
		for _, m := range mirrors {
			if _, err := set.Missing(ctx, s, []*Mirror{m}); err != nil {
				return nil, err
			}
		}
	}
	if err != nil {
		return nil, prepareFault(mirrors, err)
	}
	isMissing := func(t *storedTable) bool { return !t.exists }
	for i, m := range mirrors {
		if slices.ContainsFunc(byMirror[i], isMissing) {
			missing = append(missing, m)
		}
	}
	return missing, checkTables(slices.DeleteFunc(tables, isMissing))
}

// CreateFirst creates the missing tables of as many of the mirrors as one transaction should, and returns the other mirrors.
func (set *Set) CreateFirst(ctx context.Context, s *wire.Session, mirrors []*Mirror) (rest []*Mirror, err error) {
	n := FirstWithin(mirrors, maxCreatedTogether)
	err = create(ctx, s, mirrors[:n])
	if err != nil && n > 1 && s.Usable() { // one by one they need fewer locks, and an error names its table
		for i := range n {
			err = create(ctx, s, mirrors[i:i+1])
			if err != nil {
				break
			}
		}
	}
	if err == nil {
		_, err = set.Missing(ctx, s, mirrors[:n]) // something else may have made a table with the same name first
	}
	return mirrors[n:], err
}

func create(ctx context.Context, s *wire.Session, mirrors []*Mirror) error {
	var script strings.Builder
	script.WriteString(ledger.LockSchema + ";" + limitLocks + ";")
	for _, m := range mirrors {
		script.WriteString(m.creation())
	}
	return prepareFault(mirrors, s.Conn.Conn().PgConn().Exec(ctx, script.String()).Close())
}

// prepareFault returns nil if err is nil.
func prepareFault(mirrors []*Mirror, err error) error {
	if len(mirrors) == 1 {
		return wire.WithRemedy(wire.Wrap("prepare the table "+mirrors[0].Name().String(), err))
	}
	return wire.WithRemedy(wire.Wrap("prepare the tables", err))
}

// checkTables returns the fault for the first table that cannot be used with any mapping.
func checkTables(tables []*storedTable) (err error) {
	for _, t := range tables {
		err = cmp.Or(err, t.check())
	}
	return err
}
