// Package viewcompile turns a view's query into the SQL that keeps it.
//
// It cuts the query into stages. Each stage keeps one table, which is hidden unless it is the view's own, from the changes
// to the tables that it reads. A stage works in one of three ways:
//
//   - By key (bykey.go): it finds the keys whose rows may differ, runs its select for each of them, and writes what differs.
//   - By arithmetic (sums.go): it adds the changed rows to the sums of their groups, or subtracts them.
//   - By row (byrow.go): it adds or removes one row for each changed row.
//
// A block is one select without its subqueries, and a relation is one item of a block's from clause. A relation is stored
// if it is a table, and inline if it is a subquery or a function that depends on the rows of other relations.
package viewcompile

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewquery"
)

// compiler holds the state of one compilation.
type compiler struct {
	ctx  context.Context
	conn *pgx.Conn
	view viewplan.Definition
	// described lists the tables that Postgres says the query reads.
	described []viewplan.Input
	// aggregates and setFunctions hold the names of such functions.
	aggregates, setFunctions map[string]bool

	// aliases counts the relations. Each gets an alias that no other has, and stored maps it to the relation's table.
	aliases int
	stored  map[string]*table
	// commonTables maps the alias of each use of a CTE to a name that all its uses share.
	commonTables map[string]string
	// materialized lists those names for the CTEs that are declared as materialized.
	materialized []string
	// subqueries holds the table or the replacement of each subquery that has been given a stage, by its name or its text.
	subqueries   map[string]*table
	replacements map[string]*selectStmt

	inputs, hidden []*table
	// stages is in the order in which the stages run.
	stages []stage
	// accepted remembers which trial statements Postgres has accepted.
	accepted map[string]bool
}

// Compile is a viewplan.Compiler.
func Compile(ctx context.Context, conn *pgx.Conn, view viewplan.Definition) (*viewplan.Plan, error) {
	described, err := viewquery.Describe(ctx, conn, view)
	if err != nil {
		return nil, err
	}
	plan := &described.Plan
	if view.Full {
		plan.Method = "It is computed whole after a change, and the rows that differ are written."
		return plan, nil
	}
	c := &compiler{
		ctx: ctx, conn: conn, view: view, described: plan.Inputs, aggregates: described.Aggregates, setFunctions: described.SetFunctions,
		stored: map[string]*table{}, commonTables: map[string]string{}, subqueries: map[string]*table{},
		replacements: map[string]*selectStmt{}, accepted: map[string]bool{},
	}
	// The compiler writes these into selects of its own.
	for _, name := range []string{"count", "sum", "min", "max"} {
		c.aggregates[name] = true
	}
	if err := viewquery.Try(ctx, conn, func() error { return c.compile(plan) }); err != nil {
		return nil, err
	}
	return plan, nil
}

// abort is the value of the panic that ends a compilation early. Nearly every step can fail, because it parses or asks
// Postgres, and none can go on after a failure. compile turns it back into an error.
type abort struct{ err error }

func (c *compiler) compile(plan *viewplan.Plan) (err error) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case abort:
			err = recovered.err
		default: // One odd query must not end the other streams of the process.
			err = &viewplan.RefusalError{Reason: fmt.Sprintf("tidemark has failed to analyse the query, which is a bug (%v)", recovered), Remedy: remedyFull}
		}
	}()
	c.exec("set local standard_conforming_strings = on")
	query := parseSelect(plan.Query)
	c.resolve(query, nil)
	if c.orderAggregates(query) {
		plan.Query = fmt.Sprintf("select * from (%s) q(%s)", selectText(query), list(quoteAll(columnNames(plan.Columns))))
	}
	c.flatten(query)
	view := c.viewTable(plan.Columns)
	c.keep(query, view)
	c.checkStatements()
	view.name = c.view.Name.Sanitize()
	c.complete(plan, view)
	return nil
}

const remedyFull = "Set refresh: full on the view, which computes it whole after a change"

// refuse ends the compilation because of a construct that cannot be kept incrementally. rewrite says what else the user can
// write, and may be empty.
func refuse(construct, rewrite string) {
	refusal := &viewplan.RefusalError{Reason: "the query has " + construct + ", which cannot be kept incrementally", Remedy: remedyFull}
	if rewrite != "" {
		refusal.Remedy = rewrite + ". Or set refresh: full on the view, which computes it whole after a change"
	}
	panic(abort{refusal})
}

// must ends the compilation if a call to Postgres has failed.
func must(err error) {
	if err != nil {
		panic(abort{viewquery.RefusalOf(err, "the query cannot be kept incrementally, because Postgres rejects a part of it on its own", remedyFull)})
	}
}

func (c *compiler) exec(sql string) {
	_, err := c.conn.Exec(c.ctx, sql)
	must(err)
}

// accepts reports whether Postgres accepts a statement, and undoes it.
func (c *compiler) accepts(sql string) bool {
	if accepted, tried := c.accepted[sql]; tried {
		return accepted
	}
	err := viewquery.Try(c.ctx, c.conn, func() error {
		_, err := c.conn.Exec(c.ctx, sql)
		return err
	})
	var refusal *viewplan.RefusalError
	if !errors.As(viewquery.RefusalOf(err, "", ""), &refusal) {
		must(err)
	}
	c.accepted[sql] = err == nil
	return err == nil
}

// checkStatements has Postgres check every statement, so that a mistake shows at the start and not at some later change.
func (c *compiler) checkStatements() {
	for _, t := range c.tablesWithChanges() {
		c.exec(createTemporary(t.changes, t.changesColumns()))
	}
	for _, s := range c.stages {
		for _, step := range s.steps() {
			_, err := c.conn.PgConn().Prepare(c.ctx, "", step.sql, nil)
			must(err)
		}
	}
}
