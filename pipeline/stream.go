package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// stream is what one call of Run keeps across its terms as the holder.
type stream struct {
	runconfig.Settings[Status]
	name string
	// given is the name that Run was given. A partition's stream has a longer one.
	given  string
	source Source
	feed   Feed
	// documents is nil if the source can neither copy nor replay.
	documents Copier
	// room bounds the bytes that are read and not yet applied.
	room int
	sink Sink
	log  *slog.Logger

	hooks   streamHooks
	targets targets
	// partition is set for one stream of a Splitter, and sharedWarnings then returns those of the whole source.
	partition      Partition
	sharedWarnings func() []string
	// request is what this process was run for, if that is not the stream itself.
	request *request
	// firstPlan is the plan as this process first saw it. A target that is not in it is a newer process's.
	firstPlan *plan
	// advice is what a Fitter has said that an operator could remove.
	advice []string

	// admitted is when admit last let this process bid for the lease, and difference what it then logged.
	admitted   time.Time
	difference string
	// foundHalt is the halt that admit last found, if any. lostLedger says that it has found the checkpoint gone.
	foundHalt  *earlierHalt
	lostLedger bool
	// sourceChecked says that a standby has compared its source with the checkpoint.
	sourceChecked bool
	// hadCheckpoint is sawLedger for the goroutines that store reports.
	hadCheckpoint atomic.Bool
	// splits counts the source's transactions that were applied in parts.
	splits atomic.Int64

	began       time.Time
	established bool // the stream is known to have run, here or elsewhere
	sawLedger   bool // this process has seen it with a checkpoint
	stoodBy     bool // the sink has let this process in, and told it of another holder
	opened      bool // this process has had a cursor open
}

// runner is all that a source feeds into a sink: one stream, or a Splitter's family of them.
type runner interface {
	run(ctx context.Context) error
	wait(ctx context.Context) error
	status(ctx context.Context) (Status, error)
	rebuild(ctx context.Context, names []string) (advice []string, err error)
	// check looks at the ledgers and the source, and reports whether the sink answers at all.
	check(ctx context.Context, c *Checkup) (answers bool, err error)
}

func newRunner(name string, source Source, sink Sink, options []Option) (runner, error) {
	if splitter, ok := source.(Splitter); ok {
		return newFamily(name, splitter, sink, options)
	}
	return newStream(name, source, sink, options)
}

func newStream(name string, source Source, sink Sink, options []Option) (*stream, error) {
	s, err := newUnfed(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	if _, split := source.(Splitter); split {
		return nil, misuse(name, errors.New("its source has a stream for each partition, and this works on one: see pipeline.Streams"))
	}
	if p, ok := source.(partitionSource); ok {
		s.given, s.partition, s.targets = p.given, p.Partition, s.targets.replaying(p.Partition)
	}
	s.feed, err = s.newFeed()
	if err == nil {
		s.documents = documentsOf(s.feed, s.partition)
		err = s.checkAbilities()
	}
	if err != nil {
		return nil, misuse(name, err)
	}
	return s, nil
}

func (s *stream) newFeed() (Feed, error) {
	request := s.wants()
	if s.given != s.name {
		request.Stream, request.Partition, request.MarkOf = s.given, s.partition, s.markOf
	}
	return s.source.Feed(request)
}

// newUnfed returns a stream that has all but its feed.
func newUnfed(name string, source Source, sink Sink, options []Option) (*stream, error) {
	s := &stream{name: name, given: name, source: source, sink: sink, room: maxQueuedBytes, began: time.Now()}
	var err error
	if source == nil || sink == nil {
		err = errors.New("a stream needs a source and a sink")
	} else if s.Settings, err = newSettings(options); err == nil {
		s.log = s.Logger.With("stream", name)
		s.targets, err = targetsOf(sink.Needs())
	}
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		err = errors.New("a stream needs a name of printable characters")
	}
	if err != nil {
		return nil, misuse(name, err)
	}
	return s, nil
}

func misuse(name string, err error) error {
	return fmt.Errorf("stream %q: %w", name, recovery.Classify(err, recovery.Misconfigured))
}

func (s *stream) wants() Request {
	return Request{Stream: s.name, Needs: s.sink.Needs(), Hurry: s.Once, Logger: s.log}
}

// checkAbilities refuses a policy that the source or the sink could not carry out when it is needed.
func (s *stream) checkAbilities() error {
	p := s.Policy
	if _, ok := s.sink.(Parker); !ok && p.OnBadEvent == recovery.Park {
		return errors.New("the policy is to park bad events, which this sink cannot do")
	}
	if slices.Contains([]recovery.Action{p.OnInvalidate, p.OnHistoryLost, p.OnShardRemoved, p.OnMappingChange}, recovery.Rebuild) {
		if err := s.canRebuildAlone(s.targets); err != nil {
			return fmt.Errorf("the policy is to rebuild, but %w", err)
		}
	}
	return nil
}
