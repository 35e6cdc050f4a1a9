package kafkawire

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

func (s *scripted) wantWarning(want string) {
	s.Helper()
	if got := strings.Join(s.client.Warnings(), " "); !strings.Contains(got, want) || (want == "" && got != "") {
		s.Fatalf("the warnings are %q, want %q", got, want)
	}
}

func TestThrottledWritesPauseButALeaseDoesNot(t *testing.T) {
	for _, throttle := range []time.Duration{2 * time.Second, 80 * time.Second} {
		runScripted(t, func(s *scripted) {
			mutedUntil := map[int]time.Time{}
			s.script(func(e exchange) outcome {
				if time.Now().Before(mutedUntil[e.conn]) {
					s.Errorf("a %T came on a muted connection", e.request)
				}
				if reply, ok := e.reply.(*kmsg.ProduceResponse); ok {
					reply.ThrottleMillis, mutedUntil[e.conn] = int32(throttle.Milliseconds()), time.Now().Add(throttle)
				}
				return replies
			})
			progress := new(heartbeat.Counter)
			ctx, p, began := heartbeat.With(s.Context(), progress), s.producer(), time.Now()
			wantElapsed := func(after string, want time.Duration) {
				s.Helper()
				if got := time.Since(began); got != want {
					s.Fatalf("%s, %s have passed, want %s", after, got, want)
				}
			}
			s.must(p.Send(ctx, s.batches(1, 1, 10)))
			s.must(p.Commit(ctx))
			s.must(s.client.Append(ctx, firstPartition, Record{}))
			s.must(s.client.Group("g", "s").Heartbeat(ctx))
			s.must(p.Urgently(func() error { return errors.Join(p.Send(ctx, s.batches(1, 1, 10)), p.Commit(ctx)) }))
			wantElapsed("after a commit and the records of a lease", 0)
			s.wantWarning("producer_byte_rate")

			s.must(p.Send(ctx, s.batches(1, 1, 10)))
			wantElapsed("after the next transaction's first write", throttle)
			if beats := progress.Beats(); beats < uint64(throttle.Seconds()) {
				s.Errorf("the pause showed progress %d times", beats)
			}
			s.must(p.Send(ctx, s.batches(1, 1, 10)))
			wantElapsed("after its second, which must leave it time to commit", throttle+min(throttle, 30*time.Second))

			time.Sleep(throttle + throttleMemory)
			s.wantWarning("")
		})
	}
}

// logOfOneRecord fills a fetch's reply with a log of one record, and leaves the record out unless it is served.
func logOfOneRecord(t testing.TB, reply *kmsg.FetchResponse, served bool) {
	p := &reply.Topics[0].Partitions[0]
	p.HighWatermark, p.LastStableOffset = 1, 1
	if served {
		p.RecordBatches = batchOf(t, compress.None, Record{Value: []byte("v")})
	}
}

func TestThrottledReadsShrinkToWhatTheQuotaLetsThrough(t *testing.T) {
	runScripted(t, func(s *scripted) {
		allowed := int32(200 << 10)
		var notBefore time.Time
		s.script(func(e exchange) outcome {
			if reply, ok := e.reply.(*kmsg.FetchResponse); ok {
				if time.Now().Before(notBefore) {
					s.Error("a fetch came before the throttle had ended")
				}
				logOfOneRecord(s, reply, true)
				if e.request.(*kmsg.FetchRequest).MaxBytes > allowed {
					reply.Topics, reply.ThrottleMillis, notBefore = nil, 1500, time.Now().Add(1500*time.Millisecond)
				}
			}
			return replies
		})
		if page, err := s.client.Read(s.Context(), firstPartition, 0, 0); err != nil || len(page.Records) != 1 {
			s.Fatalf("got %+v and %v", page, err)
		}
		s.wantWarning("consumer_byte_rate")

		s.locked(func() { allowed = 0 })
		_, err := s.client.Read(s.Context(), firstPartition, 0, 0)
		if fault := (Role{Failed: "failed"}).Fault(err); fault.Cause != "failed" || !strings.Contains(fault.Error(), "consumer_byte_rate") {
			s.Fatalf("a read that the quota never lets through gave %v", fault)
		}
	})
}

func TestRecordsArriveFromTieredStorage(t *testing.T) {
	runScripted(t, func(s *scripted) {
		s.script(func(e exchange) outcome {
			if reply, ok := e.reply.(*kmsg.FetchResponse); ok {
				logOfOneRecord(s, reply, e.request.(*kmsg.FetchRequest).MaxWaitMillis >= 3000)
			}
			return replies
		})
		if page, err := s.client.Read(s.Context(), firstPartition, 0, 0); err != nil || len(page.Records) != 1 {
			s.Errorf("Read gave %+v and %v", page, err)
		}
		if _, found, err := s.client.At(s.Context(), firstPartition, 0); err != nil || !found {
			s.Errorf("At gave %t and %v", found, err)
		}
	})
}

func TestNoRequestIsLargerThanMaxRequestBytes(t *testing.T) {
	runScripted(t, func(s *scripted) {
		const limit = 100_000
		s.client.MaxRequestBytes = limit
		s.script(func(e exchange) outcome {
			if e.bytes > limit {
				s.Errorf("a request has %d bytes", e.bytes)
			}
			return replies
		})
		p := s.producer()
		s.must(p.Send(s.Context(), s.batches(scriptedPartitions, 120, 1000)))
		s.must(p.Send(s.Context(), s.batches(2, 2, limit-requestOverhead-100)))
		topic, err := s.client.Describe(s.Context(), "t")
		s.must(err)
		if err := NewBuffer(compress.None).Check(topic, &Record{Value: make([]byte, limit)}); !strings.Contains(fmt.Sprint(err), "max_request_bytes") {
			s.Errorf("a record that cannot fit gave %v", err)
		}
	})
}

// refuseLargeRequests makes the brokers refuse writes over the limit, and returns the count of the records that they store.
func (s *scripted) refuseLargeRequests(limit int, refusal outcome) (stored *int) {
	stored = new(int)
	s.script(func(e exchange) outcome {
		switch request := e.request.(type) {
		case *kmsg.InitProducerIDRequest:
			*stored = 0 // It aborts the open transaction.
		case *kmsg.ProduceRequest:
			for i, p := range request.Topics[0].Partitions {
				if e.bytes > limit {
					e.reply.(*kmsg.ProduceResponse).Topics[0].Partitions[i].ErrorCode = int16(kafka.MessageSizeTooLarge)
				} else {
					*stored += int(be.Uint32(p.Records[atCount:]))
				}
			}
			if e.bytes > limit {
				return refusal
			}
		}
		return replies
	})
	return stored
}

func TestRequestsShrinkToALimitThatTheServiceDoesNotTell(t *testing.T) {
	for _, refusal := range []outcome{replies, hangsUp} {
		for _, limit := range []int{1_046_528, 100_000} { // The first is that of Event Hubs.
			runScripted(t, func(s *scripted) {
				stored, err := s.refuseLargeRequests(limit, refusal), ErrSmallerBatches
				for tries := 0; errors.Is(err, ErrSmallerBatches) && tries < 8; tries++ {
					err = s.producer().Send(s.Context(), s.batches(4, 400, 1000))
				}
				s.must(err)
				s.locked(func() {
					if *stored != 1600 {
						s.Errorf("%d records were stored, want 1600", *stored)
					}
				})
				s.wantWarning("max_request_bytes")
				time.Sleep(smallRequestsLast)
				s.wantWarning("")
			})
		}
	}
}

func TestOneRecordThatBreaksItsConnectionNamesTheSetting(t *testing.T) {
	runScripted(t, func(s *scripted) {
		s.refuseLargeRequests(100_000, hangsUp)
		err := s.producer().Send(s.Context(), s.batches(1, 1, 200_000))
		if fault := (Role{Failed: "failed"}).Fault(err); fault.Cause != "failed" || !strings.Contains(fault.Remedy, "max_request_bytes") {
			s.Fatalf("got %v", fault)
		}
	})
}
