package view

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file finds a plan for each declared view. A plan is used again for as long as the view's definition and the shapes of
// its inputs stay the same. Only Postgres knows which views a query reads, so the views are tried in rounds.

// compiled is a view's plan, with what it was compiled against.
type compiled struct {
	viewplan.Plan
	table pgx.Identifier
	// inputs holds the shape of each input, by its quoted name, and reads the targets that the inputs belong to.
	inputs map[string]string
	reads  []string
	// provisional says that an input was a temporary stand-in, so that the plan cannot be run.
	provisional bool
}

func (c *compiled) key() string { return keyOf(c.table) }

// shape identifies what a view's table cannot change without being replaced.
func (v *View) shape(c *compiled) string {
	return digest(fmt.Sprintf("%s %q", ledger.Encode(c.Columns), v.spec.Key))
}

// shapeAsInput identifies what the plans of other views may rely on.
func (v *View) shapeAsInput(c *compiled) string {
	return digest(fmt.Sprintf("%s %q", v.shape(c), c.Key))
}

// resolution holds a plan or a fault for each declared view.
type resolution struct {
	set     *Set
	session *wire.Session
	store   *store
	// final is the view whose plan is about to be run, or nil.
	final *View

	tables   map[string]*inputTable // by their quoted names
	standIns standIns
	plans    map[*View]*compiled
	faults   map[*View]error
	// awaited holds, for a view without a plan, another such view that it reads.
	awaited map[*View]*View
}

var errTrial = errors.New("the statements were only a trial")

// trial runs f in a savepoint that is always rolled back.
func trial(ctx context.Context, s *wire.Session, f func() error) error {
	_, err := s.Try(func(err error) bool { return errors.Is(err, errTrial) }, func() error { return cmp.Or(f(), errTrial) })
	if err != nil {
		return err
	}
	return s.Exec(ctx)
}

// resolve must be called in a transaction, and leaves nothing behind in it.
func (set *Set) resolve(ctx context.Context, s *wire.Session, st *store, final *View) (*resolution, error) {
	r := &resolution{
		set: set, session: s, store: st, final: final, standIns: standIns{session: s},
		plans: map[*View]*compiled{}, faults: map[*View]error{}, awaited: map[*View]*View{},
	}
	var err error
	r.tables, err = readInputTables(ctx, s, set.Tables)
	if err != nil {
		return nil, err
	}
	err = trial(ctx, s, func() error { return r.runRounds(ctx) })
	if r.standIns.used {
		debug.FreeOSMemory() // the parser has used hundreds of megabytes
	}
	if err != nil {
		return nil, err
	}
	for v := range r.awaited {
		if cycle := r.cycleFrom(v); cycle != nil {
			r.faults[v] = v.misconfigured("it reads itself, by way of "+namelist.Join(cycle), "Change a query so that the views form no cycle")
		}
	}
	return r, nil
}

func (r *resolution) runRounds(ctx context.Context) error {
	for before := -1; len(r.plans) > before; {
		before = len(r.plans)
		for _, v := range r.set.Views {
			if awaited := r.awaited[v]; r.plans[v] != nil || (awaited != nil && r.plans[awaited] == nil) {
				continue
			}
			delete(r.awaited, v)
			delete(r.faults, v)
			c, err := r.findPlan(ctx, v)
			if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Cause == recovery.Misconfigured {
				r.faults[v] = err
			} else if err != nil {
				return err
			} else if c != nil {
				r.plans[v] = c
				v.compiled.Store(c)
			}
		}
	}
	return nil
}

// cycleFrom returns the names of the views through which v reads itself, or nil.
func (r *resolution) cycleFrom(v *View) (names []string) {
	for next := r.awaited[v]; next != nil && len(names) < len(r.set.Views); next = r.awaited[next] {
		names = append(names, next.Name)
		if next == v {
			return names
		}
	}
	return nil
}

// of returns the view's plan. If it has none because of another view, the error is that one's.
func (r *resolution) of(v *View) (*compiled, error) {
	for r.plans[v] == nil && r.faults[v] == nil {
		v = r.awaited[v]
	}
	return r.plans[v], r.faults[v]
}

// findPlan returns neither a plan nor an error if the view reads another that has no plan yet.
func (r *resolution) findPlan(ctx context.Context, v *View) (*compiled, error) {
	if c := v.compiled.Load(); c != nil && (!c.provisional || v != r.final) && r.isCurrent(v, c.inputs) {
		return c, nil
	}
	if stored := r.store.of(v); stored.hasDefinition(v) && r.isCurrent(v, stored.Inputs) {
		c, err := stored.plan(ctx, r.session)
		if err != nil {
			return nil, err
		}
		return c, r.finish(v, c)
	}
	if r.awaited[v] != nil {
		return nil, nil
	}
	return r.compile(ctx, v)
}

// isCurrent reports whether the inputs of one of v's plans still have these shapes. If that depends on a view that has no
// plan yet, it notes that v awaits it.
func (r *resolution) isCurrent(v *View, inputs map[string]string) bool {
	for name, shape := range inputs {
		if now, _, _ := r.input(name); now != shape {
			if other := r.viewAt(name); other != nil && r.plans[other] == nil {
				r.awaited[v] = other
			}
			return false
		}
	}
	return true
}

// viewAt returns the declared view whose table has this quoted name, or nil.
func (r *resolution) viewAt(name string) *View {
	at := slices.IndexFunc(r.set.Views, func(v *View) bool { return v.table(r.store.home).Sanitize() == name })
	if at < 0 {
		return nil
	}
	return r.set.Views[at]
}

// input returns the shape and the target of one of the sink's tables, or of a view that has a plan.
func (r *resolution) input(name string) (shape, target string, ok bool) {
	if t := r.tables[name]; t != nil {
		return t.shape, t.mirror.Target, true
	}
	if v := r.viewAt(name); r.plans[v] != nil {
		return v.shapeAsInput(r.plans[v]), v.Name, true
	}
	return "", "", false
}

func (r *resolution) compile(ctx context.Context, v *View) (*compiled, error) {
	if err := r.standIns.make(ctx, r); err != nil {
		return nil, err
	}
	definition := v.spec.Definition
	definition.Name, definition.SQL = v.table(r.store.home), r.standIns.redirect(definition.SQL)
	definition.ID = strings.ToLower(rand.Text()[:12])
	definition.InputKeys = map[string][]string{}
	for _, other := range r.plans {
		definition.InputKeys[other.table.Sanitize()] = other.Key
	}
	if awaited, err := r.findMissingView(ctx, definition.SQL); awaited != nil || err != nil {
		r.awaited[v] = awaited
		return nil, err
	}
	r.set.compiling.Lock()
	plan, err := v.spec.Compile(ctx, r.session.Conn.Conn(), definition)
	r.set.compiling.Unlock()
	if refusal, ok := errors.AsType[*viewplan.RefusalError](err); ok {
		return nil, v.misconfigured(refusal.Reason, refusal.Remedy)
	}
	if err != nil {
		return nil, fmt.Errorf("compile the view %s: %w", v.Name, err)
	}
	c := &compiled{Plan: *plan, table: definition.Name, inputs: map[string]string{}}
	for i, in := range c.Inputs {
		name, isStandIn := r.standIns.original(in.Table)
		c.Inputs[i].Table, c.provisional = name, c.provisional || isStandIn
		shape, _, ok := r.input(name.Sanitize())
		if other := r.viewAt(name.Sanitize()); !ok && other != nil {
			r.awaited[v] = other
			return nil, nil
		}
		if !ok {
			return nil, v.misconfigured("it reads "+name.Sanitize()+", which this sink does not fill, so its changes would be missed",
				"Read only the sink's tables, their child tables and histories, and its other views")
		}
		c.inputs[name.Sanitize()] = shape
	}
	return c, r.finish(v, c)
}

// finish gives a plan the targets that it reads, and checks the view's indexes, which may have changed without the plan.
func (r *resolution) finish(v *View, c *compiled) error {
	targets := map[string]bool{}
	for name := range c.inputs {
		_, target, _ := r.input(name)
		targets[target] = true
	}
	c.reads = slices.Sorted(maps.Keys(targets))
	names := namesOf(c.Columns)
	for _, name := range slices.Concat(v.spec.Indexes...) {
		if !slices.Contains(names, name) {
			return v.misconfigured(fmt.Sprintf("an index names %q, which is not one of its columns", name), "Name one of "+strings.Join(names, ", "))
		}
	}
	return nil
}

// findMissingView has Postgres parse a query. It returns the view without a plan whose table the query lacks, if any. Any
// other error is left to the compiler, which explains it better.
func (r *resolution) findMissingView(ctx context.Context, query string) (*View, error) {
	s := r.session
	refusal, err := s.Try(func(err error) bool { return wire.Code(err) != "" }, func() error {
		if err := s.Exec(ctx); err != nil {
			return err
		}
		_, err := s.Conn.Conn().PgConn().Prepare(ctx, "", query, nil)
		return err
	})
	if err == nil {
		err = s.Exec(ctx)
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](refusal)
	if err != nil || !ok || pgErr.Code != wire.CodeNoTable || pgErr.Position < 1 {
		return nil, err
	}
	text := []rune(query)
	missing := string(text[min(int(pgErr.Position)-1, len(text)):])
	for _, v := range r.set.Views {
		name := v.table(r.store.home)
		pattern := regexp.MustCompile(`^(` + schemaPattern(name) + `)?` + namePattern(name[1]))
		if r.plans[v] == nil && pattern.MatchString(missing) {
			return v, nil
		}
	}
	return nil, nil
}

// namePattern returns a regular expression for an identifier in SQL, with or without quotes.
func namePattern(name string) string {
	return `(?:` + regexp.QuoteMeta(wire.Quote(name)) + `|\b(?i:` + regexp.QuoteMeta(name) + `)\b)`
}

// schemaPattern returns a regular expression for the schema of a qualified name, with its dot.
func schemaPattern(name pgx.Identifier) string { return namePattern(name[0]) + `\s*\.\s*` }
