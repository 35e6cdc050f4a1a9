package pipeline

import (
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	requestFormat = 1
	// requestLife is how long a posted request is good for. A sender that lives posts it several times a second.
	requestLife = 5 * time.Second
	// yieldFor is how long a holder that has made way leaves the lease alone: many of a standby's polls.
	yieldFor = 2 * time.Second
)

var (
	errServed  = errors.New("the holder has carried out the request")
	errYielded = errors.New("a rebuild has asked for the lease")
)

type requestKind string

const (
	kindRebuild requestKind = "rebuild"
	kindVerify  requestKind = "verify"
	kindRepair  requestKind = "repair"
	kindRetry   requestKind = "retry"
	kindDrop    requestKind = "drop"
)

// request is work that only the holder may do. Its sender takes the lease if that is free, and otherwise
// posts it in this form until the plan shows it as taken.
type request struct {
	Format int         `json:"format"`
	ID     string      `json:"id"`
	Kind   requestKind `json:"kind"`
	// Beat rises with each posting, which shows that the sender lives.
	Beat int `json:"beat"`
	// Targets says how the sender would fill those that it means.
	Targets map[string]reconcile.Design `json:"targets,omitempty"`
	Entries entries                     `json:"entries,omitzero"`
	// Effect says what a drop loses.
	Effect string `json:"effect,omitempty"`
	// InPerson says that the sender needs the lease itself: to work in step with its crew, or because its
	// configuration is not the holder's.
	InPerson bool `json:"in_person,omitempty"`
	// Withdrawn says that the sender was interrupted, and no longer wants it.
	Withdrawn bool `json:"withdrawn,omitempty"`
	crew      *crew

	heard   time.Time // when the holder last found it posted anew
	own     bool      // this process is the sender
	seen    bool      // the sender has seen it taken
	earlier []string  // than it in the plan's Taken, at that time
	shown   State     // what the sender last said of the holder
}

func newRequest(kind requestKind, ts targets) *request {
	r := &request{Format: requestFormat, ID: rand.Text(), Kind: kind, Targets: map[string]reconcile.Design{}}
	for _, t := range ts {
		r.Targets[t.name] = t.design
	}
	return r
}

func (r *request) means(t *target) bool {
	_, ok := r.Targets[t.name]
	return ok
}

func (r *request) rebuilds(t *target) bool { return r.Kind == kindRebuild && r.means(t) }

// fits reports whether a process with these targets would do what the sender means.
func (r *request) fits(ts targets) bool {
	for name, d := range r.Targets {
		if t := ts.find(name); t == nil || t.design != d {
			return false
		}
	}
	return true
}

// canStart reports whether the plan has room for a request that it has not taken. A rebuild replaces or
// joins the walks of its targets, and the others wait for them. A drop whose sender holds the lease replaces
// a retry that an earlier holder left, which a halt may keep from ever ending.
func (r *request) canStart(p *plan) bool {
	inTheWay := func(w walk) bool {
		if r.own && r.Kind == kindDrop && w.Mode == walkRetry {
			return false
		}
		_, meant := r.Targets[w.Target]
		return (meant && r.Kind != kindRebuild) || (w.onParked() && (r.Kind == kindRetry || r.Kind == kindDrop))
	}
	return !slices.Contains(p.Taken, r.ID) && !p.serves(r.ID) && !slices.ContainsFunc(p.Walks, inTheWay)
}

// take turns the request into walks, and returns the gap that it makes, if any.
func (r *request) take(p *plan, ts targets) *checkpoint.Gap {
	if i := slices.IndexFunc(p.Taken, p.served); i >= 0 && len(p.Taken) >= maxTaken {
		p.Taken = slices.Delete(p.Taken, i, i+1)
	}
	p.Taken = append(p.Taken, r.ID)
	waiting := []string{r.ID}
	for _, t := range ts.where(r.means) {
		if r.Kind != kindRebuild {
			p.start(walk{Walk: Walk{ID: r.ID, Target: t.name, Mode: WalkMode(r.Kind)}, For: waiting})
			continue
		}
		if w := p.walkOf(t.name); w == nil || !w.rebuilds(t) || r.crew != nil {
			p.rebuild(t, false)
		}
		if w := p.walkOf(t.name); w != nil {
			w.For, w.Gated = append(w.For, r.ID), r.crew != nil && r.crew.gates(t)
		}
	}
	p.sortWalks()
	if r.Kind == kindRetry || r.Kind == kindDrop {
		p.start(walk{Walk: Walk{Mode: WalkMode(r.Kind)}, For: waiting, Entries: r.Entries})
	}
	if r.Kind == kindDrop {
		p.noteMissed()
		return &checkpoint.Gap{Cause: string(recovery.BadEvent), Effect: r.Effect}
	}
	return nil
}

// rebuilds reports whether the walk does all that a new rebuild of its target would.
func (w *walk) rebuilds(t *target) bool {
	if t.refill == RefillPublish && !t.replays && w.Mode != WalkRepair {
		return false // it publishes no deletes
	}
	return (w.Rebuild || w.Mode == WalkCopy) && len(w.Except) == 0 && !w.Missed
}

// due returns the request that the holder should take now, or nil.
func (t *term) due(p *plan) *request {
	for _, r := range []*request{t.request, t.posted.Load()} {
		if r != nil && r.canStart(p) && (r.own || time.Since(r.heard) < requestLife) {
			return r
		}
	}
	return nil
}
