package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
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
		past, err = m.readHistory(ctx, s)
		if errors.Is(err, checkpoint.ErrFormat) { // a missing privilege is reported by the check of the ledger
			c.Failed(err)
		}
	}
	remapped := slices.Contains(c.Remapped, m.Target)
	for _, r := range m.Relations {
		if err := r.check(ctx, s, c, past[historyKey(r)], remapped); err != nil {
			c.Failed(wire.WithRemedy(fmt.Errorf("check the table %s: %w", r.Name, err)))
		}
	}
	if past == nil || len(m.Mapping.MaskedPaths()) == 0 {
		return
	}
	if err := m.checkMasks(ctx, s, past, remapped); wire.Code(err) == wire.CodeLockTimeout {
		c.Warn(fmt.Sprintf("the table %s is locked, so it was not searched for clear values", m.Name()), "Run the check again")
	} else {
		c.Failed(wire.WithRemedy(err))
	}
}

// checkMasks makes the search for clear values that Fit would make.
func (m *Mirror) checkMasks(ctx context.Context, s *wire.Session, past columnSet, remapped bool) error {
	columns, err := m.inspectColumns(ctx, s)
	if err != nil {
		return err
	}
	needed, former := m.compareColumns(columns, past)
	if err := m.addFormerChildren(ctx, s, &needed, past, former); err != nil {
		return err
	}
	_, _, _, err = m.planCleanup(ctx, s, cleanupInput{former: former, repairs: remapped && !m.NoCopy})
	return err
}

// check checks one table. remapped says that Fit would be allowed to alter it.
func (r Relation) check(ctx context.Context, s *wire.Session, c *pipeline.Checkup, past []string, remapped bool) error {
	name := wire.Text(r.Name.String())
	results, err := s.Run(ctx, r.inspection(), wire.SQL(inspectColumns, name), wire.TablePrivileges(r.Name.String()), wire.MayCreate(r.Name.Schema()))
	if err != nil {
		return err
	}
	if len(results[0]) == 0 || len(results[2]) == 0 {
		if !wire.IsTrue(results[3][0][0]) {
			return wire.NoPrivilege(fmt.Errorf("the table %s does not exist, and the user may not create it", r.Name))
		}
		c.OK(fmt.Sprintf("the table %s will be created", r.Name))
		return nil
	}
	var needed schemaDiff
	needed.compare(r, readColumns(results[1]), past)
	faults := []error{readTable(results[0][0]).check(r), needed.fault(remapped)}
	lacking, owns := results[2][0][1], wire.IsTrue(results[2][0][2])
	if len(lacking) > 0 {
		faults = append(faults, wire.NoPrivilege(fmt.Errorf("the user lacks %s on %s", lacking, r.Name)))
	}
	if remapped && len(needed.additions) > 0 && !owns {
		faults = append(faults, &recovery.Fault{Cause: recovery.SinkRefused, Remedy: "Have its owner run: " + strings.Join(needed.additions, " "),
			Err: fmt.Errorf("the table %s must be altered for its new mapping, and the user does not own it", r.Name)})
	}
	found, err := r.findBlockers(ctx, s)
	if err != nil {
		return err
	}
	if found.noPolicy != nil {
		faults = append(faults, found.noPolicy)
	}
	for _, warning := range found.warnings {
		c.Warn(warning, remedyVerify)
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
