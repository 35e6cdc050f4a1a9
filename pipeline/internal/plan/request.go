package plan

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

const (
	requestFormat = 1
	// originsRequestFormat is that of a request with Origins, which an earlier release would apply to whole targets.
	originsRequestFormat = 2
	// rowRequestFormat is that of a request with a Row, for the same reason.
	rowRequestFormat = 3
	// requestLifetime is how long a posted request stays valid. A live sender posts it several times a second.
	requestLifetime = 5 * time.Second
	// maxTaken bounds Plan.Taken. An id need only stay there until its sender has seen it, which takes under a second.
	maxTaken = 32
)

// Kind says what a request asks for.
type Kind string

// These are the kinds of request. Each kind but KindRebuild starts walks of the Mode with the same name.
const (
	KindRebuild Kind = "rebuild"
	KindVerify  Kind = "verify"
	KindRepair  Kind = "repair"
	KindRetry   Kind = "retry"
	KindDrop    Kind = "drop"
)

// KindOffer is not an operator's request, and asks for no work. A standby posts it to say that it could take over.
const KindOffer Kind = "offer"

// KindPause asks the holder to stop, store a Pause and release the lease. It starts no walk.
const KindPause Kind = "pause"

// Kinds lists the kinds of request that this release can carry out.
var Kinds = []Kind{KindRebuild, KindVerify, KindRepair, KindRetry, KindDrop}

// Request is work that an operator asks for and that only the holder may do. Its sender takes the lease if that is
// free. Otherwise it posts the request to the sink's mailbox again and again, until the plan shows it as taken.
type Request struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Kind   Kind   `json:"kind"`
	// Heartbeat rises with each posting, which shows that the sender is alive.
	Heartbeat int `json:"beat"`
	// Targets holds the sender's mapping for each target that the request is about.
	Targets map[string]reconcile.MappingVersion `json:"targets,omitempty"`
	Entries Entries                             `json:"entries,omitzero"`
	// Origins, if there are any, limit the request to the documents that have them. They are sorted.
	Origins []string `json:"origins,omitempty"`
	// Row, if set, limits a verify to one row.
	Row *Row `json:"row,omitempty"`
	// Effect says what a drop loses, for its gap.
	Effect string `json:"effect,omitempty"`
	// NeedsLease says that the sender must do the work itself, because it rebuilds all partitions together or
	// because its configuration differs from the holder's.
	NeedsLease bool `json:"in_person,omitempty"`
	// Withdrawn says that the sender was interrupted, and no longer wants the work done.
	Withdrawn bool `json:"withdrawn,omitempty"`

	// Local says that this process is the sender. Otherwise Received is when it last saw a new heartbeat.
	Local    bool      `json:"-"`
	Received time.Time `json:"-"`
	// Pauses is set for a local rebuild of all partitions. It reports whether a target's walk starts Paused.
	Pauses func(*Target) bool `json:"-"`
	// KeepsRightViews is set for such a rebuild in all partitions but one, so that a view is not computed once for each.
	KeepsRightViews bool `json:"-"`

	// Taken says that Track has seen the request in Plan.Taken, and earlier has the ids that were before it there.
	Taken   bool `json:"-"`
	earlier []string
}

// NewRequest returns a local request about some targets.
func NewRequest(kind Kind, targets Targets) *Request {
	r := &Request{Format: requestFormat, ID: rand.Text(), Kind: kind, Targets: map[string]reconcile.MappingVersion{}, Local: true}
	for _, t := range targets {
		r.Targets[t.Name] = t.Mapping
	}
	return r
}

// Limit limits the request to some origins, if any are given, and returns it.
func (r *Request) Limit(origins []string) *Request {
	if len(origins) > 0 {
		r.Format, r.Origins = originsRequestFormat, origins
	}
	return r
}

// DecodeRequest returns a posted request. It returns an empty one if there is none or it cannot be parsed.
func DecodeRequest(data json.RawMessage) *Request {
	r := new(Request)
	if json.Unmarshal(data, r) != nil {
		return new(Request)
	}
	return r
}

// Encode returns the form that is posted. A withdrawal has no kind, because a holder of the first release would
// otherwise mistake it for the request itself.
func (r *Request) Encode() json.RawMessage {
	if r.Withdrawn {
		r = &Request{Format: requestFormat, ID: r.ID, Heartbeat: r.Heartbeat, Withdrawn: true}
	}
	data, _ := json.Marshal(r) // none of its types can fail to encode
	return data
}

// KnownFormat reports whether this release can read the request.
func (r *Request) KnownFormat() bool {
	return r.Format == requestFormat || r.Format == originsRequestFormat || r.Format == rowRequestFormat
}

// Includes reports whether the request is about the target.
func (r *Request) Includes(t *Target) bool {
	_, ok := r.Targets[t.Name]
	return ok
}

// Rebuilds reports whether the request is a rebuild of the whole target. A nil request rebuilds nothing.
func (r *Request) Rebuilds(t *Target) bool {
	return r != nil && r.Kind == KindRebuild && len(r.Origins) == 0 && r.Includes(t)
}

// Fits reports whether a process with these targets has the sender's mapping for each target of the request.
func (r *Request) Fits(targets Targets) bool {
	for name, mapping := range r.Targets {
		if t := targets.Find(name); t == nil || t.Mapping != mapping {
			return false
		}
	}
	return true
}

// Expired reports whether the sender of a posted request has been silent for too long.
func (r *Request) Expired(now time.Time) bool {
	return !r.Local && now.Sub(r.Received) >= requestLifetime
}

// CanTake reports whether the request is new and no walk is in its way. A rebuild replaces or joins the walks of its
// targets, and any other request waits for them. A local drop replaces a retry that an earlier holder has not
// finished, since a halt may keep that retry from ever ending.
func (p *Plan) CanTake(r *Request) bool {
	inTheWay := func(w Walk) bool {
		if r.Local && r.Kind == KindDrop && w.Mode == Retry {
			return false
		}
		_, included := r.Targets[w.Target]
		return (included && r.Kind != KindRebuild && !w.Failed()) || (w.OnParked() && (r.Kind == KindRetry || r.Kind == KindDrop))
	}
	return !slices.Contains(p.Taken, r.ID) && !p.Serving(r.ID) && !slices.ContainsFunc(p.Walks, inTheWay)
}

// Take turns a request into walks.
func (p *Plan) Take(r *Request, targets Targets) {
	if i := slices.IndexFunc(p.Taken, p.Served); i >= 0 && len(p.Taken) >= maxTaken {
		p.Taken = slices.Delete(p.Taken, i, i+1)
	}
	p.Taken = append(p.Taken, r.ID)
	for _, t := range targets.Where(r.Includes) {
		if t.IsView() {
			p.takeForView(r, t.Name)
			continue
		}
		if r.Kind != KindRebuild {
			p.start(Walk{ID: r.ID, Target: t.Name, Mode: Mode(r.Kind), Requests: []string{r.ID}, Origins: r.Origins, Row: r.Row})
			continue
		}
		if len(r.Origins) > 0 {
			w := p.RepairOrigins(t, r.Origins)
			w.Rebuild, w.Requests = true, append(w.Requests, r.ID)
			continue
		}
		if w := p.WalkOf(t.Name); w == nil || !w.sufficesAsRebuild(t) || r.Pauses != nil {
			p.Rebuild(t, false)
		}
		if w := p.WalkOf(t.Name); w != nil {
			w.Requests, w.Paused = append(w.Requests, r.ID), r.Pauses != nil && r.Pauses(t)
		}
	}
	p.sortWalks()
	if r.Kind == KindRetry || r.Kind == KindDrop {
		p.start(Walk{Mode: Mode(r.Kind), Requests: []string{r.ID}, Entries: r.Entries})
	}
	if r.Kind == KindDrop {
		p.NoteMissed()
	}
	if r.Kind == KindRetry {
		p.RetryFailedViews() // one of the events may be the correction
	}
}

// sufficesAsRebuild reports whether the walk does everything that a new rebuild of its target would do.
func (w *Walk) sufficesAsRebuild(t *Target) bool {
	if t.Refill == RefillPublish && !t.Replayed && w.Mode != Repair {
		return false // only a Repair publishes deletes
	}
	return (w.Rebuild || w.Mode == Copy) && len(w.Except)+len(w.Origins) == 0 && !w.Missed
}

// Serving reports whether one of a request's walks is still in the plan.
func (p *Plan) Serving(id string) bool {
	return slices.ContainsFunc(p.AllWalks(), func(w Walk) bool { return slices.Contains(w.Requests, id) })
}

// Served reports whether a request was taken and all of its walks have ended.
func (p *Plan) Served(id string) bool { return slices.Contains(p.Taken, id) && !p.Serving(id) }

// Track updates Taken from a plan that the sender has just read. An id that has disappeared from the plan was either
// pushed out by later ones, or lost with the sink's last commits. In the second case it must be posted again.
func (r *Request) Track(p *Plan) {
	if i := slices.Index(p.Taken, r.ID); i >= 0 {
		r.Taken, r.earlier = true, p.Taken[:i]
	} else if len(p.Taken) < maxTaken || slices.ContainsFunc(r.earlier, p.Served) {
		r.Taken = false
	}
}
