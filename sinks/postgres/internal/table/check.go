package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const remedyVerify = "Make sure that this is meant. `tidemark verify` names the rows that are not what their documents give"

// Check reports to c what Prepare and Fit would find, and changes nothing. It reads the catalog rather than the tables,
// so that no lock holds it up. Only the search for clear values reads the tables, and that gives up on a lock.
func (m *Mirror) Check(ctx context.Context, s *wire.Session, c *pipeline.Checkup, version int) {
	var records storedRecords
	tables := m.storedTables()
	if version >= ledger.TargetsVersion {
		var err error
		records, err = m.readRecords(ctx, s)
		records.noteParsed(tables)
		if errors.Is(err, checkpoint.ErrFormat) { // a missing privilege is reported by the check of the ledger
			c.Failed(err)
		}
	}
	past, remapped := records.filled, slices.Contains(c.Remapped, m.Target)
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
		_, err = m.planCleanup(ctx, s, cleanupInput{tables: tables, stored: records, former: needed.former, repairs: remapped && !m.NoCopy})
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
	err := s.Exec(ctx, wire.Merge(append(t.readColumns(), t.readFlags(), t.readKeys(), t.readPartitioning(), t.readPartitionColumns(),
		t.policies.read(r), r.statement(inspectDeleteHooks).Into(&hooks), t.dependents.readTriggers(r),
		r.statement(wire.Privileges+`c.oid = to_regclass($1)`).Into(&privileges), wire.SQL(wire.MayCreate, wire.Text(r.Name.Schema())).Into(&mayCreate)))...)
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
