package pipeline_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The World fails a test in which the mark passes a change that has not taken effect, or a change takes effect twice.

// behavior is the body of a middleware.
type behavior func(next message.HandlerFunc, msg *message.Message) error

// around returns an option whose middleware behaves so for the batches that have events, until mend is called.
func around(b behavior) (option pipeline.Option, mend func()) {
	var mended atomic.Bool
	return pipeline.WithMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if mended.Load() || msg.Metadata[pipeline.MetadataEvents] == "0" {
				return next(msg)
			}
			return nil, b(next, msg)
		}
	}), func() { mended.Store(true) }
}

func call(next message.HandlerFunc, msg *message.Message) error {
	_, err := next(msg)
	return err
}

// wantHeldBack checks that a change stays unapplied, with the reason in the status, until mend is called.
func (s *harness) wantHeldBack(reason string, mend func()) {
	s.t.Helper()
	s.Write("E")
	s.wantText(s.wantState(pipeline.StateRecovering, recovery.ProjectorFailed).Runbook, reason)
	s.Write("F")
	s.during(20*time.Second, "nothing is applied", func() bool { return !s.Passed("E") && len(s.Applied()) == 0 })
	mend()
	s.wantApplied("E", "F")
}

func TestMiddlewareThatDoesNotLetItsHandlerSucceedHoldsTheMark(t *testing.T) {
	for name, c := range map[string]struct {
		reason string
		behavior
	}{
		"it never calls the handler": {"without calling", func(message.HandlerFunc, *message.Message) error { return nil }},
		"it only acks":               {"without calling", func(_ message.HandlerFunc, msg *message.Message) error { msg.Ack(); return nil }},
		"it calls the handler after returning": {"without calling", func(next message.HandlerFunc, msg *message.Message) error {
			time.AfterFunc(time.Microsecond, func() { _ = call(next, msg) })
			return nil
		}},
		"it fails afterwards": {"boom", func(next message.HandlerFunc, msg *message.Message) error {
			return errors.Join(call(next, msg), pipeline.Permanent(errBoom))
		}},
		"it nacks":             {"nacked", func(next message.HandlerFunc, msg *message.Message) error { msg.Nack(); return call(next, msg) }},
		"it panics afterwards": {"a middleware panicked", func(next message.HandlerFunc, msg *message.Message) error { panic(call(next, msg) == nil) }},
		"it ends its goroutine": {"ended its goroutine", func(next message.HandlerFunc, msg *message.Message) error {
			_ = call(next, msg)
			runtime.Goexit()
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *harness) {
				option, mend := around(c.behavior)
				s.start("a", option)
				s.wantHeldBack(c.reason, mend)
			})
		})
	}
}

func TestMiddlewareNeitherHidesAFailureNorDoublesASuccess(t *testing.T) {
	for name, b := range map[string]behavior{
		"it swallows the error": func(next message.HandlerFunc, msg *message.Message) error { _ = call(next, msg); return nil },
		"it acks early":         func(next message.HandlerFunc, msg *message.Message) error { msg.Ack(); return call(next, msg) },
		"it calls twice": func(next message.HandlerFunc, msg *message.Message) error {
			_ = call(next, msg)
			return call(next, msg)
		},
		"it calls concurrently": func(next message.HandlerFunc, msg *message.Message) error {
			var calls sync.WaitGroup
			for range 4 {
				calls.Go(func() { _ = call(next, msg) })
			}
			calls.Wait()
			return nil
		},
		"it calls again after returning": func(next message.HandlerFunc, msg *message.Message) error {
			time.AfterFunc(time.Microsecond, func() { _ = call(next, msg) })
			return call(next, msg)
		},
		"it replaces the message": func(next message.HandlerFunc, _ *message.Message) error {
			return call(next, message.NewMessage("x", nil))
		},
		"it passes no message": func(next message.HandlerFunc, _ *message.Message) error { return call(next, nil) },
		"it replaces the context": func(next message.HandlerFunc, msg *message.Message) error {
			msg.SetContext(context.Background())
			return call(next, msg)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *harness) {
				option, _ := around(b)
				s.start("a", option)
				s.wantHeldBack("boom", s.always(sim.Project, sim.Behavior{Err: errBoom}))
			})
		})
	}
}

func TestProjectorStopsWithItsStreamUnderAReplacedContext(t *testing.T) {
	simulate(t, func(s *harness) {
		option, _ := around(func(next message.HandlerFunc, msg *message.Message) error { return call(next, msg.Copy()) })
		p := s.start("a", option)
		began := make(chan struct{})
		s.on(sim.Project, func(sim.Call) sim.Behavior { close(began); return sim.Behavior{Delay: time.Hour} })
		s.Write("E")
		<-began
		s.stop(p)
		equal(s.t, "the effects", s.Applied(), nil)
	})
}

func TestRetryProjectsAgainWithoutANewSession(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithMiddleware(middleware.Retry{MaxRetries: 2, InitialInterval: time.Millisecond}.Middleware))
		s.next(sim.Project, sim.Behavior{Err: errBoom})
		s.next(sim.Project, sim.Behavior{Err: errBoom})
		s.wantApplied(s.transact("EF", "")...)
		if opens := len(s.Opens()); opens != 1 {
			s.t.Errorf("the source was opened %d times", opens)
		}
	})
}

// The transaction's first batch is no longer in memory, so a new attempt would lack it.
func TestRetryInsideALargeTransactionLosesNothing(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(2)
		s.start("a", pipeline.WithMiddleware(middleware.Retry{MaxRetries: 2}.Middleware))
		s.next(sim.Project, sim.Behavior{})
		s.next(sim.Project, sim.Behavior{Err: errBoom})
		s.wantApplied(s.transact("ABCDE", "")...)
	})
}

// messageLog keeps the messages that a middleware sees.
type messageLog struct {
	mu       sync.Mutex
	messages []*message.Message
}

func (l *messageLog) option() pipeline.Option {
	option, _ := around(func(next message.HandlerFunc, msg *message.Message) error {
		l.mu.Lock()
		l.messages = append(l.messages, msg)
		l.mu.Unlock()
		return call(next, msg)
	})
	return option
}

func (l *messageLog) ofKind(kind string) []*message.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.messages), func(msg *message.Message) bool { return msg.Metadata[pipeline.MetadataKind] != kind })
}

func TestMessagesDescribeTheirBatches(t *testing.T) {
	simulate(t, func(s *harness) {
		var log messageLog
		p := s.start("a", log.option())
		s.next(sim.Project, sim.Behavior{Err: errBoom})
		s.wantApplied(s.transact("AB", "")...)
		s.transact("CDE", "D")
		s.wantHalt(p, recovery.BadEvent)

		changes := log.ofKind("changes")
		if len(changes) != 3 || len(log.ofKind("trial")) == 0 {
			s.t.Fatalf("there were %d messages of changes and %d of trials", len(changes), len(log.ofKind("trial")))
		}
		failed, committed, rejected := changes[0], changes[1], changes[2]
		<-failed.Nacked()
		<-committed.Acked()
		var payload message.Metadata
		s.must(json.Unmarshal(committed.Payload, &payload))
		if committed.UUID == rejected.UUID || !maps.Equal(payload, committed.Metadata) || payload[pipeline.MetadataEvents] != "2" ||
			payload[pipeline.MetadataStream] != sim.Stream || payload[pipeline.MetadataPosition] != s.Ledger().Mark().Position.String() {
			s.t.Errorf("the message %s has %s and %v, and the mark is %s", committed.UUID, committed.Payload, committed.Metadata, s.Ledger().Mark().Position)
		}
	})
}

func TestChunksGoThroughTheMiddleware(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		var log messageLog
		s.runUntilFilled(s.Process("a", mirror), log.option())
		if len(log.ofKind(string(pipeline.WalkCopy))) == 0 {
			s.t.Error("the middleware saw no chunk")
		}
	})
}

func TestRouterLogsAtTheDebugLevel(t *testing.T) {
	simulate(t, func(s *harness) {
		var log bytes.Buffer // The handler locks it, and the test reads it once Run has returned.
		s.stop(s.start("a", pipeline.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))))
		lines := slices.DeleteFunc(strings.Split(log.String(), "\n"), func(line string) bool { return !strings.Contains(line, "component=watermill") })
		if len(lines) == 0 || slices.ContainsFunc(lines, func(line string) bool { return !strings.Contains(line, "level=DEBUG") }) {
			s.t.Errorf("the router logged %q", lines)
		}
	})
}

func TestNilMiddlewareIsRefused(t *testing.T) {
	simulate(t, func(s *harness) {
		p := s.Process("a")
		if err := pipeline.Run(s.t.Context(), sim.Stream, p.Source(), p.Sink(), pipeline.WithMiddleware(nil)); err == nil {
			s.t.Error("Run took a nil middleware")
		}
	})
}
