package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const renewIncarnation = `update tidemark.tables set incarnation = $2 where name = ` + parentName

// Fit checks that the tables have the mapped columns, and reads the layout by which attempts then write them. If alter
// is set, it adds the columns that are missing.
func (m *Mirror) Fit(ctx context.Context, s *wire.Session, alter bool) (shape pipeline.Shape, err error) {
	if err := m.Prepare(ctx, s); err != nil {
		return shape, err
	}
	stamp, err := m.readStamp(ctx, s)
	if err != nil {
		return shape, err
	}
	tables, err := m.ensureTables(ctx, s, true) // read them again, so that the reading is not older than the stamp
	if err != nil {
		return shape, err
	}
	shape.Occupied, err = m.hasRows(ctx, s)
	if err != nil {
		return shape, err
	}
	past, incarnation, err := m.readFilledColumns(ctx, s)
	if err != nil {
		return shape, err
	}
	if err := m.readParsedBefore(ctx, s, tables); err != nil {
		return shape, err
	}
	needed, err := m.diff(ctx, s, tables, past)
	if err == nil && needed.damaged && !alter {
		// However the user fixes the column, it must be filled again. A new incarnation tells that even to a stream
		// that has no description of the table.
		err = s.Exec(ctx, m.Relations[0].statement(renewIncarnation, wire.Text("altered "+stamp.digest)))
	}
	if err := cmp.Or(err, needed.fault(alter)); err != nil {
		return shape, err
	}
	if err := m.checkDefaults(ctx, s, tables); err != nil {
		return shape, err
	}
	in := cleanupInput{tables: tables, past: past, former: needed.former, repairs: alter && !m.NoCopy, occupied: shape.Occupied}
	records, err := m.planCleanup(ctx, s, in)
	if err != nil {
		return shape, err
	}
	if err := m.alter(ctx, s, needed.additions, records); err != nil {
		return shape, err
	}
	if len(needed.additions) > 0 {
		return m.Fit(ctx, s, alter) // the catalog has changed
	}

	var limits [][]mapper.Limit
	for _, t := range tables {
		limits = append(limits, t.limits())
		if fault := t.policies.missing; fault != nil && shape.Warning == "" {
			shape.Warning = fmt.Sprintf("%s. %s", fault.Err, fault.Remedy)
		}
		for _, w := range t.warnings(past[t.relation.recordKey]) {
			shape.Warning = cmp.Or(shape.Warning, w.problem+". "+w.remedy)
		}
	}
	m.Mapping.SetLimits(limits)
	layout := m.newLayout(stamp, tables)
	if err := m.fitPast(ctx, s, layout, shape.Occupied); err != nil {
		return shape, err
	}
	m.layout.Store(layout)
	shape.Incarnation, shape.Advice = incarnation, strings.Join(needed.advice, " ")
	shape.Inherited = shape.Occupied && m.inherited.Load()
	shape.OneLane = layout.oneLane // lanes that pass unique values or references to each other would deadlock, or reject good rows
	shape.Linked, shape.RefersTo = layout.Linked, layout.refersTo
	shape.Referenced = slices.ContainsFunc(layout.Tables, func(t *Table) bool { return t.Referenced })
	return shape, nil
}

func (m *Mirror) readParsedBefore(ctx context.Context, s *wire.Session, tables []*storedTable) error {
	record, _, err := m.readMappingRecord(ctx, s)
	for _, t := range tables {
		t.parsedBefore = record.Parsed[t.relation.recordKey]
	}
	return err
}

func (m *Mirror) hasRows(ctx context.Context, s *wire.Session) (bool, error) {
	var conditions []string
	for _, name := range m.tableNames {
		conditions = append(conditions, "exists (select from "+name+")")
	}
	rows, err := s.Query(ctx, "select where "+strings.Join(conditions, " or "))
	return len(rows) > 0, err
}

const remedyVerify = "Make sure that this is meant. `tidemark verify` names the rows that are not what their documents give"

// Check reports to c what Prepare and Fit would find, and changes nothing. It reads the catalog rather than the tables,
// so that no lock holds it up. Only the search for clear values reads the tables, and that gives up on a lock.
func (m *Mirror) Check(ctx context.Context, s *wire.Session, c *pipeline.Checkup, version int) {
	var past columnSet
	var tables []*storedTable
	for _, r := range m.Relations {
		tables = append(tables, &storedTable{relation: r})
	}
	if version >= ledger.TargetsVersion {
		var err error
		past, _, err = m.readFilledColumns(ctx, s)
		if err == nil {
			err = m.readParsedBefore(ctx, s, tables)
		}
		if errors.Is(err, checkpoint.ErrFormat) { // a missing privilege is reported by the check of the ledger
			c.Failed(err)
		}
	}
	remapped := slices.Contains(c.Remapped, m.Target)
	for _, t := range tables {
		r := t.relation
		if err := t.report(ctx, s, c, past[r.recordKey], remapped); err != nil {
			c.Failed(wire.WithRemedy(fmt.Errorf("check the table %s: %w", r.Name, err)))
		}
	}
	c.Failed(wire.WithRemedy(m.checkDefaults(ctx, s, tables)))
	if past == nil || len(m.Mapping.MaskedPaths()) == 0 {
		return
	}
	needed, err := m.diff(ctx, s, tables, past)
	if err == nil { // this makes the search for clear values that Fit would make
		_, err = m.planCleanup(ctx, s, cleanupInput{tables: tables, former: needed.former, repairs: remapped && !m.NoCopy})
	}
	if wire.Code(err) == wire.CodeLockTimeout {
		c.Warn(fmt.Sprintf("the table %s is locked, so it was not searched for clear values", m.Name()), "Run the check again")
	} else {
		c.Failed(wire.WithRemedy(err))
	}
}

// report reads and checks one table. remapped says that Fit would be allowed to alter it.
func (t *storedTable) report(ctx context.Context, s *wire.Session, c *pipeline.Checkup, past []string, remapped bool) error {
	r := t.relation
	var privileges, mayCreate, hooks wire.Result
	err := s.Exec(ctx, append(append(t.readFlags(), t.readColumns()...),
		t.policies.read(r), r.statement(inspectDeleteHooks).Into(&hooks), t.dependents.readTriggers(r),
		r.statement(wire.Privileges+`c.oid = to_regclass($1)`).Into(&privileges), wire.SQL(wire.MayCreate, wire.Text(r.Name.Schema())).Into(&mayCreate))...)
	if err != nil {
		return err
	}
	if !t.exists || len(privileges) == 0 {
		if !wire.IsTrue(mayCreate[0][0]) {
			return wire.NoPrivilege(fmt.Errorf("the table %s does not exist, and the user may not create it", r.Name))
		}
		c.OK(fmt.Sprintf("the table %s will be created", r.Name))
		return nil
	}
	var needed schemaDiff
	needed.compare(t, past)
	obstacles, err := r.findObstacles(ctx, s)
	if err != nil {
		return err
	}
	faults := append([]error{t.check(), needed.fault(remapped)}, obstacles...)
	lacking, owns := privileges[0][1], wire.IsTrue(privileges[0][2])
	if len(lacking) > 0 {
		faults = append(faults, wire.NoPrivilege(fmt.Errorf("the user lacks %s on %s", lacking, r.Name)))
	}
	if remapped && len(needed.additions) > 0 && !owns {
		err := fmt.Errorf("the table %s must be altered for its new mapping, and the user does not own it", r.Name)
		faults = append(faults, wire.Refused(err, "Have its owner run: "+strings.Join(needed.additions, " ")))
	}
	if t.policies.missing != nil {
		faults = append(faults, t.policies.missing)
	} else if t.policies.warning != "" {
		c.Warn(t.policies.warning, remedyVerify)
	}
	for _, hook := range hooks.Strings() {
		c.Warn(fmt.Sprintf("%s on %s may keep a row whose document is deleted", hook, r.Name), remedyVerify)
	}
	for _, w := range t.warnings(past) {
		c.Warn(w.problem, w.remedy)
	}
	fit := true
	for _, fault := range faults {
		fit = !c.Failed(fault) && fit
	}
	if fit && len(needed.additions) > 0 {
		c.OK(fmt.Sprintf("the table %s can be altered for its new mapping", r.Name))
	} else if fit {
		c.OK(fmt.Sprintf("the table %s fits its mapping", r.Name))
	}
	return nil
}
