package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxFormer bounds the replaced mappings that are remembered for a target. Every commit stores them.
const maxFormer = 32

// replan returns the plan under which this process may write the ledger: with its own targets, a walk for
// each that needs one, and the request that is due. It halts where the targets were filled otherwise.
func (t *term) replan(ctx context.Context, ledger checkpoint.Ledger, fresh bool) (*plan, *checkpoint.Gap, error) {
	p := planOf(ledger)
	r := t.due(p)
	// Only the operator's own process overrules a policy: a posted request may be older than it looks.
	overruled := func(tg *target) bool { return r != nil && r == t.request && r.rebuilds(tg) }
	if err := t.checkDesigns(p, overruled); err != nil {
		return nil, nil, err
	}
	if t.shapes == nil || r != nil {
		t.shapes = map[string]Shape{}
	}

	copies := t.documents != nil
	if len(p.Targets) == 0 {
		p.Targets, copies = map[string]filling{}, copies && fresh && t.documents.CopiesAtStart()
	}
	_, hadPatterns := p.Targets[patternTarget]
	var lacking targets
	for _, tg := range t.targets {
		was, known := p.Targets[tg.name]
		changed := p.remaps(tg)
		shape, err := t.fit(ctx, tg, changed || (r != nil && r.rebuilds(tg)))
		if err != nil {
			return nil, nil, err
		}
		lost := known && (was.Retired || was.Incarnation != shape.Incarnation)
		switch {
		case tg.noCopy:
			p.end(tg.name)
		case !known && copies:
			// What holds documents already must get every delete, so nothing is left to its copy.
			mode := WalkCopy
			if !tg.replays && (shape.Occupied || (tg.publishes() && hadPatterns)) {
				mode = WalkRepeat
			}
			p.start(walk{Walk: Walk{Target: tg.name, Mode: mode}, Stale: true})
		case (changed || lost) && t.canRebuildAlone(targets{tg}) == nil:
			p.rebuild(tg, true)
		case lost && !overruled(tg):
			lacking = append(lacking, tg)
		}
		p.Targets[tg.name] = was.replacedBy(tg.design, shape.Incarnation)
	}
	for name, was := range p.Targets {
		if t.targets.find(name) == nil {
			was.Retired = true
			p.Targets[name] = was
			p.end(name)
		}
	}

	var gap *checkpoint.Gap
	if len(lacking) > 0 {
		gap = &checkpoint.Gap{Cause: string(recovery.MappingChanged), Effect: fmt.Sprintf(
			"The stream has run without %s, which cannot be rebuilt and lacks the changes of that time.", lacking)}
		t.log.Warn(gap.Effect)
	} else if r != nil && r.canStart(p) { // a walk that has just been started may be in its way
		gap = r.take(p, t.targets)
	}
	if gap != nil {
		gap.By, gap.At, gap.From, gap.To = byOperator, time.Now().UTC(), ledger.Mark().Time, ledger.Mark().Time
	}
	return p, gap, t.checkGates(p)
}

func (f filling) replacedBy(d design, incarnation string) filling {
	former := f.Former
	if f.Mapping != d.Mapping && f.Mapping != "" {
		former = append(slices.DeleteFunc(former, func(m string) bool { return m == d.Mapping }), f.Mapping)
	}
	return filling{design: d, Former: former[max(0, len(former)-maxFormer):], Incarnation: incarnation}
}

func (f filling) outdates(d design) bool {
	return d.Version < f.Version || (d.Version == f.Version && slices.Contains(f.Former, d.Mapping))
}

// checkDesigns halts a process that may not bring the targets to its own mappings and versions.
func (s *stream) checkDesigns(p *plan, overruled func(*target) bool) error {
	differing := s.targets.where(func(tg *target) bool { return p.remaps(tg) && !overruled(tg) })
	if old := differing.where(func(tg *target) bool { return p.Targets[tg.name].outdates(tg.design) }); len(old) > 0 {
		return s.outdated(fmt.Sprintf("its mapping or version of %s has been replaced by a newer one", old), old)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Targets)) {
		if p.Targets[name].Retired || s.targets.find(name) != nil || s.firstPlan == nil || len(s.firstPlan.Targets) == 0 {
			continue
		}
		if first, known := s.firstPlan.Targets[name]; !known || first.Retired {
			return s.outdated("a newer one has added "+name+" since it started", nil)
		}
	}
	if differing = differing.where(func(tg *target) bool { return !tg.noCopy }); len(differing) == 0 {
		return nil
	}
	fault := &recovery.Fault{
		Cause: recovery.MappingChanged, Err: fmt.Errorf("the mapping or version of %s has changed since it was filled", differing),
		Remedy: "Run " + s.rebuildCommand(differing) + ", or set recovery.on_mapping_change to rebuild",
	}
	if err := s.canRebuild(differing); err != nil {
		fault.Remedy = "It cannot be rebuilt, because " + err.Error()
	} else if s.policy.OnMappingChange == recovery.Rebuild { // checkAbilities has seen to it that no crew is needed
		return nil
	}
	return fault
}

func (s *stream) outdated(why string, which targets) error {
	remedy := "Run the newer one in its place"
	if len(which) > 0 {
		remedy += ". To go back to this one, run " + s.rebuildCommand(which) + " with it"
	}
	return &recovery.Fault{Cause: recovery.MappingChanged, Err: fmt.Errorf("this process is outdated: %s", why), Remedy: remedy}
}

// rebuildCommand names what rebuilds the targets. The binary calls its streams NAME/SINK.
func (s *stream) rebuildCommand(ts targets) string {
	_, sink, ok := strings.Cut(s.given, "/")
	switch {
	case !ok:
		return "pipeline.Rebuild"
	case len(ts) == 1:
		sink += "." + ts[0].name
	}
	return "`tidemark rebuild " + sink + "`"
}

// fit asks the sink about a target, once in a term unless it is to be altered.
func (t *term) fit(ctx context.Context, tg *target, alter bool) (Shape, error) {
	fitter, ok := t.sink.(Fitter)
	if shape, known := t.shapes[tg.name]; !ok || (known && !alter) {
		return shape, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	shape, err := fitter.Fit(ctx, tg.name, alter)
	if err != nil {
		return shape, err
	}
	if shape.Advice != "" {
		t.log.Warn("the mapping no longer fills all that it did", "target", tg.name, "advice", shape.Advice)
		t.advice = append(t.advice, shape.Advice)
	}
	if shape.OneLane && t.lanes > 1 {
		t.log.Warn("the stream keeps to one lane, because a unique key needs all changes in their order", "target", tg.name)
	}
	t.shapes[tg.name] = shape
	return shape, nil
}
