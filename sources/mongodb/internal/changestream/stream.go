// Package changestream reads a MongoDB change stream and cuts it into spans.
//
// A [Stream] lives as long as its pipeline stream. It chooses a [Plan] before each cursor is opened, and a [Reader]
// holds all the state of one cursor, and of any that read a backlog ahead and take over from it. The reader puts each
// reply into a buffer, takes from it the events up to a closed cluster time, looks up the documents that they lack, and
// returns them with the checkpoint after them.
package changestream

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

const (
	stableTokensVersion = 7 // the first version that spells tokens the same under every option
	batchedScanVersion  = 8 // the first that does not read far ahead within a reply
	replyLimitVersion   = 9 // the first that can bound the time of a reply
)

// minSamplingLag is how far behind a stream must be for sampling to be worthwhile. Only tests change it.
var minSamplingLag = 2 * time.Second

// Settings are fixed for the life of a Stream.
type Settings struct {
	Client  *server.Client
	Watched *watchlist.List
	// Lookup and Images say where updates get their documents, in the collections whose needs do not ask for images.
	Lookup, Images bool
	NudgeInterval  time.Duration
	// Hurry and AmongMany are those of pipeline.Request.
	Hurry, AmongMany bool
	// Cursors is how many may read a backlog at once, or 0 to find the best number.
	Cursors    int
	Duplicates *dockey.Duplicates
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
	// JoinedSlices counts the slices of a backlog that further cursors have read ahead.
	JoinedSlices atomic.Int64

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
	needOmitDeltas bool          // an update's delta alone was over 16 MB
	plainFilters   bool          // the server has rejected the usual filters
	needUUIDs      bool          // a lookup has had to read the latest state
	plainLookups   bool          // the server will always reject a lookup in several collections
	noReplyLimit   bool          // the server has rejected it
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
		patterns: patternFilters(watched.Scope, watched.Patterns, t.plainFilters), patternDatabase: watched.Scope.Database,
		images: s.Settings.Images || watched.Images, split: t.needSplit, omitLargeDeltas: t.needOmitDeltas, plainFilters: t.plainFilters,
		limitReplies:        info.Version >= replyLimitVersion && !t.noReplyLimit,
		ignoreRemovedShards: source.V2 && mark.Through < source.Notes.IgnoreRemovedShardsUntil,
	}
	// Before 7.0 this option also changes how tokens are spelled, and so the position of an event. Through mongos, it
	// would be needed just when a shard is removed and a cursor cannot be opened again. So in both cases it is always on.
	// It also adds the parts of ambiguous paths to a delta.
	p.expanded = info.Version < stableTokensVersion || info.Sharded || t.needUUIDs || len(watched.Patterns) > 0 || watched.ReadsDeltas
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
	case errcode.Of(err) == errcode.Atlas && p.scope.Collection == "" && !p.plainFilters:
		t.plainFilters = true
	default:
		return false
	}
	return true
}

// adaptToLargeEvent changes how the next cursor reads, to get an event through that was too large for this one. The stages
// that do so slow every event down, so they are added only now. It returns the error with which this cursor ends.
func (t *tuning) adaptToLargeEvent(p *Plan) error {
	switch {
	case !p.split:
		t.needSplit = true
	case !p.omitLargeDeltas:
		t.needOmitDeltas = true
	default:
		return &recovery.Fault{Cause: recovery.Unwatchable,
			Err: errors.New("MongoDB cannot send a change even in parts, because its _id and its document are too large together"),
			Remedy: "Give that document a shorter _id. Then move past its changes with `tidemark checkpoint set --time T`, " +
				"and make the sink match the source with `tidemark rebuild`"}
	}
	return pipeline.ErrReopen
}

// A stream that is far back in a busy oplog, and matches little, gets no new token until the server's scan finds an
// event. If it is interrupted often enough, it starts that scan over for ever. So the scan is made to report progress.
// From 9.0 the server can limit the time of a reply. An earlier replica set is asked for samples: stubs, which have only
// the token, of some unwatched entries. Neither works through an earlier mongos, and sampling does not cover databases
// that the user may not read. The limit has not been tested against a 9.0 server.
const (
	replyLimit = time.Second
	// One oplog entry in sampleEvery comes as a stub, and a reply is full at samplingBatch events. So a reply,
	// with its token, comes after about 8,000 entries at most.
	sampleEvery   = 32
	samplingBatch = 256
	// Before 8.0, a server that has one event for a larger reply reads megabytes ahead before it continues.
	// So there a reply holds one event, and stubs must be rarer.
	sampleEveryOneAtATime = 2048
)

// Plan is everything about a cursor except where it starts. It does not change once it has been chosen.
type Plan struct {
	source          history.Inspection
	scope           watch.Scope
	watched         []pipeline.Namespace
	patterns        []bson.D // filters that pass at least what the sink's patterns select
	patternDatabase string   // the database that the patterns apply to, if there is only one

	images              bool
	trial               bool // switch to a sampling cursor as soon as a reply is slow
	sampling            bool
	oneAtATime          bool // while sampling, ask for one event in each reply
	limitReplies        bool
	split               bool // let events over 16 MB come in fragments
	omitLargeDeltas     bool // let an update come without its delta if that alone is over 16 MB
	plainFilters        bool // filter on names with nothing but strings and regular expressions
	expanded            bool // show collections' UUIDs, resharding, and whether a rename replaced a collection
	ignoreRemovedShards bool
}

// Fingerprint differs between plans whose cursors may not accept each other's tokens. Checkpoints store it.
func (p *Plan) Fingerprint() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %v %t %t %t %t %t %t %t", p.scope.Database, p.scope.Collection,
		p.watched, p.patterns, p.images, p.sampling, p.oneAtATime, p.split, p.expanded, p.source.V2, p.ignoreRemovedShards))
	return hex.EncodeToString(sum[:12])
}

// command returns the aggregate that opens the plan's cursor as the intent says.
func (p *Plan) command(intent recovery.Intent, stream string) (bson.Raw, error) {
	options := server.StartAt(intent.From.Time)
	if intent.Method != recovery.StartAt {
		token, err := oplog.ParseToken(intent.From.Token)
		if err != nil {
			return nil, err
		}
		options = bson.D{{Key: string(intent.Method), Value: token}}
	}
	return bson.Marshal(p.aggregate(options, stream))
}

// aggregate returns the command that opens a cursor of the plan, with the options that say where it starts.
func (p *Plan) aggregate(options bson.D, stream string) bson.D {
	if p.images {
		options = append(options,
			bson.E{Key: "fullDocument", Value: "whenAvailable"}, bson.E{Key: "fullDocumentBeforeChange", Value: "whenAvailable"})
	}
	if p.expanded {
		options = append(options, bson.E{Key: "showExpandedEvents", Value: true})
	}
	if p.source.V2 {
		options = append(options, bson.E{Key: "version", Value: "v2"})
	}
	if p.ignoreRemovedShards {
		options = append(options, bson.E{Key: "ignoreRemovedShards", Value: true})
	}
	command := server.Aggregate(p.scope, options, p.stages(), stream)
	if p.limitReplies {
		command = append(command, bson.E{Key: "querySettings", Value: bson.M{"queryKnobs": bson.M{"operationResponseMaxMS": replyLimit.Milliseconds()}}})
	}
	return command
}

// startOf reads back from an aggregate where its cursor will start.
func startOf(command bson.Raw) (method recovery.Method, token string, at checkpoint.Time) {
	options, _ := command.Lookup("pipeline", "0", "$changeStream").DocumentOK()
	for _, method := range []recovery.Method{recovery.ResumeAfter, recovery.StartAfter} {
		if raw, ok := options.Lookup(string(method)).DocumentOK(); ok {
			return method, oplog.FormatToken(raw), 0
		}
	}
	if start := options.Lookup(string(recovery.StartAt)); start.Type == bson.TypeTimestamp {
		return recovery.StartAt, "", oplog.TimeOf(start)
	}
	return "", "", 0
}
