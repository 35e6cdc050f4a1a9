// Package changestream reads a MongoDB change stream and cuts it into spans.
//
// A [Stream] lives as long as its pipeline stream. It chooses a [Plan] before each cursor is opened, and a [Reader]
// holds all the state of one cursor. The reader puts each reply into a buffer, takes from it the events up to a closed
// cluster time, looks up the documents that they lack, and returns them with the checkpoint after them.
package changestream

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

const (
	stableTokensVersion = 7 // the first version that spells tokens the same under every option
	batchedScanVersion  = 8 // the first that does not read far ahead within a reply
	replyLimitVersion   = 9 // the first that can bound the time of a reply
	// minSamplingLag is how far behind a stream must be for sampling to be worthwhile.
	minSamplingLag = 2 * time.Second
)

// Settings are fixed for the life of a Stream.
type Settings struct {
	Client  *server.Client
	Watched *watchlist.List
	// Lookup and Images say where updates get their documents, in the collections whose needs do not ask for images.
	Lookup, Images bool
	NudgeInterval  time.Duration
	Hurry          bool
	Duplicates     *dockey.Duplicates
	// CheckEvents sees each span's events before they are returned, and can fail the reader.
	CheckEvents func(context.Context, []pipeline.Event) error
}

// NeedsPostImage reports whether a change to the collection is a defect if it has no post-image.
func (s *Settings) NeedsPostImage(w *watch.Collection) bool { return s.Images || w.Images }

// Stream holds what outlives a cursor. None of it decides where a cursor starts, which always comes from the ledger.
// Its readers update it without a lock.
type Stream struct {
	Settings Settings
	// LateLookups counts the documents that were read in their latest state because their snapshot was gone.
	// LateUntil is the time of the newest such read: until then, the sink is ahead of the stream's position.
	LateLookups atomic.Int64
	LateUntil   checkpoint.Time

	tuning tuning
	// dropped says, by the old UUID of a collection that has a new one, whether it was dropped or renamed, and not resharded.
	dropped map[string]bool
}

// tuning is what earlier cursors have learned about how to open the next one.
type tuning struct {
	samplingScopes []watch.Scope // where the user may be allowed to sample, widest first
	opened         bool          // a cursor has been opened, so the next one gets no trial
	skipSampling   bool          // the last cursor found no need for it
	needSplit      bool          // an event was over 16 MB
	needUUIDs      bool          // a lookup has had to read the latest state
	noReplyLimit   bool          // the server has rejected it
	timeouts       int           // getMores that have timed out since the stream last caught up
}

// New returns a Stream. It does no I/O.
func New(settings Settings) *Stream {
	scopes := slices.Compact([]watch.Scope{{}, {Database: settings.Watched.Scope.Database}})
	return &Stream{Settings: settings, tuning: tuning{samplingScopes: scopes}, dropped: map[string]bool{}}
}

// Plan chooses how the next cursor reads from the mark.
func (s *Stream) Plan(source history.Inspection, mark checkpoint.Checkpoint) Plan {
	watched, info, t := s.Settings.Watched, source.Server, &s.tuning
	p := Plan{
		source: source, scope: watched.Scope, watched: watched.Namespaces(),
		patterns: patternFilters(watched.Scope, watched.Patterns), patternDatabase: watched.Scope.Database,
		images: s.Settings.Images || watched.Images, split: t.needSplit,
		limitReplies:        info.Version >= replyLimitVersion && !t.noReplyLimit,
		ignoreRemovedShards: source.V2 && mark.Through < source.Notes.IgnoreRemovedShardsUntil,
	}
	// Before 7.0 this option also changes how tokens are spelled, and so the position of an event. Through mongos, it
	// would be needed just when a shard is removed and a cursor cannot be opened again. So in both cases it is always on.
	p.expanded = info.Version < stableTokensVersion || info.Sharded || t.needUUIDs || len(watched.Patterns) > 0
	if len(p.watched) == 1 && len(p.patterns) == 0 && !info.Sharded { // a cursor on the collection needs no filter
		p.scope = watch.Scope(p.watched[0])
	}
	// Sampling costs a dense stream a fifth of its speed, and mongos holds the stubs back.
	behind := info.Clock.Sub(mark.Time.Wall()) >= minSamplingLag
	if behind && !t.skipSampling && !p.limitReplies && !info.Sharded && len(t.samplingScopes) > 0 {
		p.trial = !t.opened
		if !p.trial {
			p.sampling, p.oneAtATime, p.scope = true, info.Version < batchedScanVersion, t.samplingScopes[0]
		}
	}
	return p
}

// fallBack gives up the option of a plan that the server may have rejected, and reports whether there was one.
func (t *tuning) fallBack(p *Plan, err error) bool {
	switch {
	case errcode.Retryable(err), slices.Contains([]int32{errcode.HistoryLost, errcode.ShardRemoved, errcode.TokenNotFound}, errcode.Of(err)):
		return false
	case p.limitReplies:
		t.noReplyLimit = true
	case p.sampling:
		t.samplingScopes = t.samplingScopes[1:]
	default:
		return false
	}
	return true
}
