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
	var past columnSet
	if version >= ledger.TargetsVersion {
		var err error
		past, _, err = m.readHistory(ctx, s)
		if errors.Is(err, checkpoint.ErrFormat) { // a missing privilege is reported by the check of the ledger
			c.Failed(err)
		}
	}
	remapped := slices.Contains(c.Remapped, m.Target)
	var tables []*storedTable
	for _, r := range m.Relations {
		t := &storedTable{relation: r}
		tables = append(tables, t)
		if err := t.report(ctx, s, c, past[r.historyKey], remapped); err != nil {
			c.Failed(wire.WithRemedy(fmt.Errorf("check the table %s: %w", r.Name, err)))
		}
	}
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
	err := s.Exec(ctx, t.readFlags(), t.readColumns(), t.policies.read(r), r.statement(inspectDeleteHooks).Into(&hooks),
		r.statement(wire.Privileges+`c.oid = to_regclass($1)`).Into(&privileges), wire.SQL(wire.MayCreate, wire.Text(r.Name.Schema())).Into(&mayCreate))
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
	faults := []error{t.check(), needed.fault(remapped)}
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
