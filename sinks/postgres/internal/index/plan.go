package index

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file compares a Table with the catalog, and decides which statements are needed. Its queries lock no table.

const (
	withPartitions = `
with recursive tree (relid) as (
    select to_regclass($1)::oid
    union select inhrelid from pg_inherits join tree on inhparent = relid join pg_class p on p.oid = inhrelid where relispartition
)`

	// listRelations returns the table, and then those of its partitions that hold rows.
	listRelations = withPartitions + `
select c.oid, nspname, relname, relkind = 'p', pg_has_role(relowner, 'usage') and has_schema_privilege(relnamespace, 'create')
from tree join pg_class c on c.oid = relid join pg_namespace n on n.oid = relnamespace
where relkind = 'r' or (relkind = 'p' and c.oid = to_regclass($1)) order by c.oid <> to_regclass($1), nspname, relname`

	listColumns = `select attname from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped`

	// listOwnNames includes the relations that are not indexes of the table, since their names are taken too.
	listOwnNames = withPartitions + `
select c.oid, nspname, relname, indrelid, indisvalid
from pg_class c join pg_namespace n on n.oid = relnamespace left join pg_index on indexrelid = c.oid
where relname ~ '` + ownName + `' and relnamespace in (select relnamespace from pg_class where oid in (table tree)) order by relname`

	// listEqual lacks the end of its condition. It also says whether an index can become part of a partitioned one.
	listEqual = withPartitions + `
select indexrelid, indrelid, not indisunique and not indisexclusion and indnatts = indnkeyatts from pg_index where indrelid in (table tree) and `
)

// relation is a table, or one of its partitions.
type relation struct {
	oid         int64
	name        pgx.Identifier // with its schema
	partitioned bool
	// permitted says that the user may create its indexes.
	permitted bool
}

// step is one statement.
type step struct {
	on  relation
	sql string
}

// build holds the steps that make one index.
type build struct {
	index Index
	steps []step
}

// plan says what a table needs.
type plan struct {
	// drops remove the invalid indexes that interrupted builds have left. They come before the builds.
	drops  []step
	builds []build
	// pending holds the indexes whose table or columns do not exist yet.
	pending []Index
	// unlisted holds the quoted names of the valid indexes that this package has built, and that are no longer wanted.
	unlisted []string
	// broken holds the quoted names of the invalid partitioned indexes that this package has built. It does not drop
	// those, because that would block readers, and would drop any index of the user's that has become part of one.
	broken []string

	// relations has the table first, and is empty if that does not exist.
	relations []relation
	// taken holds the quoted names of the form ownName that are in use.
	taken map[string]bool
}

func (t Table) plan(ctx context.Context, s *wire.Session) (*plan, error) {
	p := &plan{taken: map[string]bool{}}
	var columns, ownNames wire.Result
	equal := make([]wire.Result, len(t.Indexes))
	table := wire.Text(t.Name.Sanitize())
	// An index that becomes valid between two of the queries must not be seen as both missing and valid, or it would be
	// built a second time. So the equal indexes are read last.
	statements := []wire.Statement{
		wire.SQL(listRelations, table).Each(p.addRelation), wire.SQL(listColumns, table).Into(&columns), wire.SQL(listOwnNames, table).Into(&ownNames),
	}
	for at, i := range t.Indexes {
		statements = append(statements, wire.SQL(listEqual+i.equalCondition(), table).Into(&equal[at]))
	}
	if err := s.Exec(ctx, statements...); err != nil {
		return nil, fmt.Errorf("read the indexes of %s: %w", t.Name.Sanitize(), err)
	}
	wanted := map[int64]bool{}
	for _, row := range slices.Concat(equal...) {
		wanted[wire.Int(row[0])] = true
	}
	for _, row := range ownNames {
		p.addOwnName(row, wanted[wire.Int(row[0])])
	}
	names := columns.Strings()
	for at, i := range t.Indexes {
		if len(p.relations) == 0 || slices.ContainsFunc(i.Columns, func(c string) bool { return !slices.Contains(names, c) }) {
			p.pending = append(p.pending, i)
		} else {
			p.addBuild(i, equal[at])
		}
	}
	return p, nil
}

func (p *plan) addRelation(row wire.Row) {
	p.relations = append(p.relations, relation{
		oid: wire.Int(row[0]), name: pgx.Identifier{string(row[1]), string(row[2])}, partitioned: wire.IsTrue(row[3]), permitted: wire.IsTrue(row[4]),
	})
}

// addOwnName takes a row of listOwnNames. wanted says that it is a valid index, and equal to one of the Table's.
func (p *plan) addOwnName(row wire.Row, wanted bool) {
	name, valid := pgx.Identifier{string(row[1]), string(row[2])}.Sanitize(), wire.IsTrue(row[4])
	at := slices.IndexFunc(p.relations, func(r relation) bool { return r.oid == wire.Int(row[3]) })
	switch {
	case at < 0, wanted:
	case valid && at == 0:
		p.unlisted = append(p.unlisted, name)
	case valid:
	case p.relations[at].partitioned:
		p.broken = append(p.broken, name)
	default:
		p.drops = append(p.drops, step{p.relations[at], "drop index concurrently if exists " + name})
		return
	}
	p.taken[name] = true
}

// addBuild plans an index, unless the table has an equal one. equal holds the rows of listEqual.
//
// Postgres cannot index a partitioned table concurrently. So each partition gets its index first, and the statement on the
// table itself then only has to attach those.
func (p *plan) addBuild(i Index, equal wire.Result) {
	table, attachable := p.relations[0], map[int64]bool{}
	for _, row := range equal {
		on := wire.Int(row[1])
		if on == table.oid {
			return
		}
		attachable[on] = attachable[on] || wire.IsTrue(row[2])
	}
	b := build{index: i}
	for _, partition := range p.relations[1:] {
		if !attachable[partition.oid] {
			b.steps = append(b.steps, p.creation(i, partition))
		}
	}
	b.steps = append(b.steps, p.creation(i, table))
	p.builds = append(p.builds, b)
}

func (p *plan) creation(i Index, on relation) step {
	schema, table := on.name[0], on.name[1]
	name := i.name(table, 0)
	for attempt := 1; p.taken[pgx.Identifier{schema, name}.Sanitize()]; attempt++ {
		name = i.name(table, attempt)
	}
	command := "create index concurrently"
	if on.partitioned {
		command = "create index"
	}
	return step{on, fmt.Sprintf("%s %s %s", command, wire.Quote(name), i.definition(on.name))}
}

// steps returns all the statements that are needed, in order.
func (p *plan) steps() []step {
	steps := slices.Clone(p.drops)
	for _, b := range p.builds {
		steps = append(steps, b.steps...)
	}
	return steps
}

// refusal returns a fault if the plan cannot be carried out until an operator has done something.
func (p *plan) refusal() error {
	steps := p.steps()
	switch {
	case len(p.broken) > 0:
		return wire.Refused(fmt.Errorf("the partitioned index %s is not valid, because the index of one of its partitions is not", p.broken[0]),
			fmt.Sprintf("Drop it, which drops those of its partitions too, and it is built again. Run: drop index %s;", strings.Join(p.broken, ", ")))
	case slices.ContainsFunc(steps, func(s step) bool { return !s.on.permitted }):
		return wire.Refused(fmt.Errorf("the table %s lacks an index, and only a user who owns it and may create in its schema can build one",
			p.relations[0].name.Sanitize()), "Have its owner run, outside a transaction: "+joinSQL(steps))
	}
	return nil
}

func joinSQL(steps []step) string {
	statements := make([]string, len(steps))
	for at, s := range steps {
		statements[at] = s.sql + ";"
	}
	return strings.Join(statements, " ")
}
