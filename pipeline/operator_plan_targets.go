package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/settings"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file turns a dryStart into a StreamPlan.

func (p *streamPlanner) describe(ctx context.Context, start *dryStart) (planned StreamPlan, err error) {
	s, shared := p.stream, p.sink.shared
	planned = StreamPlan{Name: s.name, Outcome: Outcome{Decision: DecisionGoOn}, Differences: p.streamDifferences(start), Targets: []TargetPlan{}}
	if start.gap != nil {
		planned.Decision, planned.Gap = DecisionGap, start.gap.Effect
	}
	planned.stop(start.fault)
	if planner, ok := p.sink.real.(Planner); ok && s.feed != nil {
		bounded, cancel := context.WithTimeout(ctx, ledgerTimeout)
		defer cancel()
		planned.Notes, err = planner.PlanPrepare(bounded, s.name)
		if err != nil {
			return planned, sinkFault(err)
		}
	}
	verdicts := map[string][]reconcile.Verdict{}
	for _, v := range start.decision.Verdicts {
		verdicts[v.Target] = append(verdicts[v.Target], v)
	}
	for _, t := range s.targets {
		target, fault, err := p.describeTarget(ctx, start, t, verdicts[t.Name])
		if err != nil {
			return planned, err
		}
		planned.stop(fault)
		planned.Targets = append(planned.Targets, target)
	}
	removed, err := p.removedTargets(ctx, start)
	if err != nil {
		return planned, err
	}
	planned.Targets = append(planned.Targets, removed...)
	for _, t := range planned.Targets {
		if !planned.Decision.Stops() {
			planned.Decision = moreSerious(planned.Decision, t.Decision)
		}
	}
	if err := p.examineSource(ctx, start, &planned); err != nil {
		return planned, err
	}
	planned.Notes = shared.unreported(append(planned.Notes, p.streamNotes(start)...))
	planned.Warnings = shared.unreported(slices.Concat(p.stateWarnings(&planned, start.request != nil), shared.warnings, planned.Warnings))
	return planned, nil
}

func (p *streamPlanner) streamNotes(start *dryStart) (notes []string) {
	s := p.stream
	if len(p.sink.record.Ledger) == 0 && s.copier != nil && !s.copier.CopiesAtStart() && start.request == nil {
		notes = append(notes, "The stream is new, and begins where its source's start says, without a copy.")
	}
	if start.lanes > 0 && start.lanes < s.settings.Lanes && start.fault == nil {
		notes = append(notes, fmt.Sprintf("The stream uses one lane and not %d, because its targets need all changes in the source's order.", s.settings.Lanes))
	}
	return notes
}

// describeTarget also returns the fault with which the target would stop the stream, if any.
func (p *streamPlanner) describeTarget(ctx context.Context, start *dryStart, t *plan.Target, verdicts []reconcile.Verdict) (TargetPlan, *recovery.Fault, error) {
	target := TargetPlan{Name: t.Name, View: t.IsView(), Decision: DecisionGoOn}
	fitted, err := p.fitResultOf(ctx, start, t)
	if err != nil {
		return target, nil, err
	}
	target.SQL, target.Notes = p.sink.shared.unreported(fitted.SQL), slices.Clone(fitted.Notes)
	target.Differences = p.targetDifferences(t, fitted.FitPlan)
	if len(target.SQL) > 0 {
		target.Decision = DecisionAlter
	}
	for _, v := range verdicts {
		target.Decision, target.Why = moreSerious(target.Decision, decisionsByAction[v.Action]), cmp.Or(target.Why, v.Why)
	}
	fault := p.stopFor(fitted.err)
	w := fillingWalk(start.next, t.Name)
	if w != nil && len(start.decision.Stops()) == 0 {
		target.Decision = moreSerious(target.Decision, decisionOfWalk(w, verdicts))
		if !t.IsView() {
			rejection, err := p.describeCopy(ctx, start, t, w, &target)
			if err != nil {
				return target, nil, err
			}
			fault = cmp.Or(fault, rejection)
		}
	}
	if advice := fitted.Shape.Advice; advice != "" {
		target.Notes = append(target.Notes, describeUnmapped(advice, w != nil && w.Mode == plan.Repair && t.HistoryOf == ""))
	}
	if fault != nil {
		target.Decision = decisionOf(fault)
		if start.fault != nil && !strings.Contains(start.fault.Error(), fault.Err.Error()) { // the stream's runbook is about something else
			target.Notes = append(target.Notes, fault.Error())
		}
	}
	return target, fault, nil
}

var decisionsByAction = map[reconcile.Action]Decision{
	reconcile.GoOn: DecisionGoOn, reconcile.Copy: DecisionCopy, reconcile.Rebuild: DecisionRebuild, reconcile.RecordGap: DecisionGap,
	reconcile.RepairOrigins: DecisionGoOn, // it has a walk only if some origin is affected
	reconcile.Halt:          DecisionHalt, reconcile.Refuse: DecisionRefuse,
}

// fillingWalk returns the target's walk that writes, or nil.
func fillingWalk(p *plan.Plan, target string) *plan.Walk {
	for _, walks := range [][]plan.Walk{p.Walks, p.Queued} {
		if i := slices.IndexFunc(walks, func(w plan.Walk) bool { return w.Target == target && w.Mode != plan.Verify }); i >= 0 {
			return &walks[i]
		}
	}
	return nil
}

func decisionOfWalk(w *plan.Walk, verdicts []reconcile.Verdict) Decision {
	isNew := slices.ContainsFunc(verdicts, func(v reconcile.Verdict) bool { return v.Action == reconcile.Copy })
	switch {
	case w.OnView() && isNew:
		return DecisionCopy
	case w.OnView(), w.Rebuild, w.Mode == plan.Repair:
		return DecisionRebuild
	}
	return DecisionCopy
}

func describeUnmapped(removal string, repairs bool) string {
	effect := "Some columns or child tables are no longer mapped, and are kept."
	if repairs {
		effect = "The rebuild empties the columns and child tables that are no longer mapped, unless other data may depend on them."
	}
	return effect + " To remove them, run: " + removal
}

// fitResultOf returns what the start has found about the target's destination. If the start has stopped before the
// target's turn, it asks the sink now, so that the plan shows all that is in the way.
func (p *streamPlanner) fitResultOf(ctx context.Context, start *dryStart, t *plan.Target) (fitResult, error) {
	alter := !t.IsView() && mayAlter(t, p.sink.stored, start.decision, start.request)
	if _, asked := p.sink.fitted[t.Name]; !asked {
		ctx, cancel := context.WithTimeout(ctx, fitViewTimeout)
		defer cancel()
		_, _ = p.sink.Fit(ctx, t.Name, alter) // fitted has the result
	}
	result := p.sink.fitted[t.Name]
	if !t.IsView() {
		result.err = fitFault(result.err, t, p.sink.stored, alter)
	}
	if result.err != nil && p.stopFor(result.err) == nil {
		return result, sinkFault(result.err)
	}
	return result, nil
}

// removedTargets describes the targets that the stream fills, and that this process does not have.
func (p *streamPlanner) removedTargets(ctx context.Context, start *dryStart) (targets []TargetPlan, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkerTimeout)
	defer cancel()
	for _, v := range start.decision.Verdicts {
		if v.Target == "" || p.stream.targets.Find(v.Target) != nil {
			continue
		}
		target := TargetPlan{Name: v.Target, View: p.sink.stored.Targets[v.Target].View, Decision: decisionsByAction[v.Action], Why: v.Why}
		switch {
		case target.Decision.Stops():
		case target.View:
			if _, err := p.sink.Fit(ctx, v.Target, false); err != nil {
				return nil, sinkFault(err)
			}
			target.Decision, target.SQL = DecisionAlter, p.sink.shared.unreported(p.sink.fitted[v.Target].SQL)
			target.Notes = []string{"It is removed: the view is no longer kept, and its table stays with its last rows."}
		default:
			target.Notes = []string{"It is removed: it gets no more changes, and what it holds stays as it is."}
		}
		targets = append(targets, target)
	}
	return targets, nil
}

// sinkSettings joins the Settings of the stream's needs. Several projectors may give one setting different values.
func (s *stream) sinkSettings() settings.Description {
	var joined settings.Description
	for _, t := range s.targets {
		for _, need := range s.needs[t.Name] {
			for name, value := range need.Settings {
				if joined == nil {
					joined = settings.Description{}
				}
				if earlier := joined[name]; earlier == "" {
					joined[name] = value
				} else if earlier != value && !slices.Contains(strings.Split(earlier, " and "), value) {
					joined[name] = earlier + " and " + value
				}
			}
		}
	}
	return joined
}

func (p *streamPlanner) streamDifferences(start *dryStart) []SettingDifference {
	s, stored := p.stream, p.sink.stored
	was, now := settings.Description{}, settings.Description{}
	if stored.Settings != nil {
		maps.Copy(was, stored.Settings)
		maps.Copy(now, s.sinkSettings())
	}
	if stored.Facts().Resolved {
		was.Set("database", stored.Database)
		now.Set("database", s.scope().Database)
	}
	if lanes := len(p.sink.record.Ledger); lanes > 0 && len(stored.Walks) == 0 { // during a walk the ledger has only one
		was["lanes"], now["lanes"] = strconv.Itoa(lanes), strconv.Itoa(start.lanes)
	}
	return differencesOf(was, now)
}

func (p *streamPlanner) targetDifferences(t *plan.Target, fitted FitPlan) []SettingDifference {
	s := p.stream
	state, known := p.sink.stored.Targets[t.Name]
	if !known {
		return nil
	}
	was, now := settings.Description{"version": strconv.Itoa(state.Version)}, settings.Description{"version": strconv.Itoa(t.Mapping.Version)}
	if fitted.Stored != nil {
		maps.Copy(was, fitted.Stored)
		maps.Copy(now, fitted.Settings)
	}
	if !state.Source.IsZero() {
		source := s.sourceOf(t)
		was["from"], now["from"] = state.Source.String(), source.String()
		if state.PerCollection {
			was.Set("exclude_fields", describeExclusions(state.Excluded))
			now.Set("exclude_fields", describeExclusions(reconcile.StoredExclusions(source, s.exclusionsOf(s.needs[t.Name], true))))
			was.Set("exclude_collections", describeExcludedCollections(state.Source))
			now.Set("exclude_collections", describeExcludedCollections(source))
		}
	}
	return differencesOf(was, now)
}

func describeExclusions(excluded []reconcile.Exclusion) string {
	var parts []string
	for _, e := range excluded {
		parts = append(parts, strings.Join(e.Paths, ", ")+" of "+cmp.Or(e.Collection, "/"+e.Pattern+"/"))
	}
	return strings.Join(parts, "; ")
}

func describeExcludedCollections(source reconcile.Source) string {
	var names []string
	for _, pattern := range source.Patterns {
		for _, e := range pattern.Without {
			names = append(names, cmp.Or(e.Collection, "/"+e.Pattern+"/"))
		}
	}
	return strings.Join(distinct(names), ", ")
}

func differencesOf(was, now settings.Description) (differences []SettingDifference) {
	for _, d := range settings.Compare(was, now) {
		differences = append(differences, SettingDifference{Setting: d.Name, Change: d.Change, Was: d.Was, Now: d.Now})
	}
	return differences
}
