package mongodb

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	steadyTokensVersion = 7 // the first that spells tokens the same under every option
	batchedScanVersion  = 8 // the first that does not read far ahead within a reply
	limitVersion        = 9 // the first whose servers can bound the time of a reply
	// scanFrom is how far behind a stream must be for its scan to be worth sampling.
	scanFrom = 2 * time.Second
)

// feed is one stream's view of a Source. What it remembers between cursors only tunes the next one:
// where that starts always comes from the ledger.
type feed struct {
	*Source
	request pipeline.Request
	log     *slog.Logger
	watched *watchlist
	auditor *auditor

	// Set by Inspect for the next Reader.
	server   server
	identity string
	notes    notes
	plan     plan
	caveat   string

	scanScopes []scope // where sampling may be allowed, widest first
	opened     bool    // a cursor has been, so the next gets no trial
	skipScan   bool    // the last cursor found no need for it
	needSplit  bool
	needUUIDs  bool // a lookup has had to read the latest state
	overdue    int  // getMores that have run out of patience
	noLimit    bool
	noNudge    bool
	surveyed   bool
	suspect    bool            // the last look at the source found history missing
	lateUntil  checkpoint.Time // the sink holds documents that were read as late as this

	// ended says, by UUID, whether a collection that has a new one was dropped or renamed, and not resharded.
	ended map[string]bool

	// shardKeys holds what keyFieldsOf has learnt since the cursor opened.
	shardKeys map[pipeline.Namespace]keyFields
	// cappedRefusals counts the reads in a row with which the copy of a capped collection has got no further.
	cappedRefusals int

	copying bool                       // a chunk has been read since the last getMore, so the next must not wait
	sizes   map[pipeline.Namespace]int // the mean size of the documents in a collection's last chunk

	duplicates  atomic.Int64
	lateLookups atomic.Int64
}

var _ pipeline.Copier = (*feed)(nil)

func newFeed(s *Source, request pipeline.Request, watched *watchlist) *feed {
	f := &feed{Source: s, request: request, log: request.Logger, watched: watched, ended: map[string]bool{}, sizes: map[pipeline.Namespace]int{}}
	f.shardKeys = map[pipeline.Namespace]keyFields{}
	if f.log == nil {
		f.log = slog.Default()
	}
	f.scanScopes = slices.Compact([]scope{{}, {database: s.scope.database}})
	f.auditor = newAuditor(f)
	return f
}

// Counters implements pipeline.Counter.
func (f *feed) Counters() map[string]int64 {
	return map[string]int64{"late_lookups": f.lateLookups.Load(), "duplicate_ids": f.duplicates.Load()}
}

// Inspect implements pipeline.Feed.
func (f *feed) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (_ recovery.Facts, err error) {
	defer func() { err = f.classify(err) }()
	f.server, err = f.describe(ctx)
	if err != nil {
		return recovery.Facts{}, err
	}
	f.identity, f.notes, err = f.recognise(ctx, mark)
	if err != nil || f.identity != mark.Source {
		return recovery.Facts{Source: f.identity}, err
	}
	f.plan, err = f.choosePlan(ctx, mark)
	if err != nil {
		return recovery.Facts{}, err
	}
	f.caveat, err = f.checkShards(ctx, mark)
	if err != nil {
		return recovery.Facts{}, err
	}
	return recovery.Facts{Source: f.identity, Fingerprint: f.plan.fingerprint(), Head: after(mark.Position, f.server.now)}, nil
}

func (f *feed) choosePlan(ctx context.Context, mark checkpoint.Checkpoint) (plan, error) {
	v2, err := f.usesV2(ctx, f.server)
	p := plan{
		scope: f.scope, watched: f.watched.namespaces(), images: f.watched.images, split: f.needSplit,
		limit:    f.server.version >= limitVersion && !f.noLimit,
		patterns: patternFilters(f.scope, f.watched.patterns), within: f.scope.database,
		v2:      v2,
		lenient: v2 && mark.Through < f.notes.LenientUntil,
	}
	// Before 7.0 the option also changes how tokens are spelt, and with that the position of an event.
	// Through mongos, it would be needed just when a shard is removed and a cursor cannot be opened again.
	// So in both cases it is never off.
	p.expanded = f.server.version < steadyTokensVersion || f.server.sharded || f.needUUIDs || len(f.watched.patterns) > 0
	if len(p.watched) == 1 && len(p.patterns) == 0 && !f.server.sharded { // a cursor on the collection needs no filter
		p.scope = scope{p.watched[0].Database, p.watched[0].Collection}
	}
	// Sampling costs a dense stream a fifth of its speed, and mongos holds the stubs back.
	behind := f.server.clock.Sub(mark.Time.Wall()) >= scanFrom
	if behind && !f.skipScan && !p.limit && !f.server.sharded && len(f.scanScopes) > 0 {
		p.trial = !f.opened
		if !p.trial {
			p.scan, p.singly, p.scope = true, f.server.version < batchedScanVersion, f.scanScopes[0]
		}
	}
	return p, err
}

// fallBack gives up the part of a plan that the server may have refused, and reports whether it had one.
func (f *feed) fallBack(p plan, refusal error) bool {
	switch {
	case resumable(refusal), slices.Contains([]int32{codeHistoryLost, codeShardRemoved, codeTokenNotFound}, code(refusal)):
		return false
	case p.limit:
		f.noLimit = true
	case p.scan:
		f.scanScopes = f.scanScopes[1:]
	default:
		return false
	}
	f.log.Debug("the server refused a way to make long scans report progress", "error", refusal)
	return true
}

// Reader implements pipeline.Feed.
func (f *feed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	command, err := f.plan.command(intent, f.request.Stream)
	if err != nil {
		return nil, fmt.Errorf("build the change stream's request: %w", err)
	}
	f.opened = true
	return newReader(f, command, intent.From), nil
}
