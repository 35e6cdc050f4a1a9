package kafkawire

import (
	"context"
	"errors"
	"testing"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// cutOffFirstBroker leaves broker 1 with its old view, and makes broker 2 the leader.
func (s *scripted) cutOffFirstBroker(listed ...int32) {
	s.locked(func() {
		s.views[2] = view{brokers: listed, leader: 2, epoch: 5}
		s.views[3] = s.views[2]
	})
}

func TestACutOffBrokerIsLeftWithoutAnyError(t *testing.T) {
	for name, listed := range map[string][]int32{"unlisted": {2, 3}, "only its epoch is old": {1, 2, 3}} {
		t.Run(name, func(t *testing.T) {
			runScripted(t, func(s *scripted) {
				var heartbeatAt, fetchEpoch int32
				s.script(func(e exchange) outcome {
					switch request := e.request.(type) {
					case *kmsg.HeartbeatRequest:
						heartbeatAt = e.broker
					case *kmsg.FetchRequest:
						fetchEpoch = request.Topics[0].Partitions[0].CurrentLeaderEpoch
					}
					return replies
				})
				group := s.client.Group("g", "s")
				s.must(group.Heartbeat(s.Context()))
				s.wantLeader(1)

				s.cutOffFirstBroker(listed...)
				time.Sleep(metadataMaxAge)
				s.wantLeader(2)
				s.must(group.Heartbeat(s.Context()))
				_, err := s.client.Read(s.Context(), firstPartition, 0, 0)
				s.must(err)
				s.locked(func() {
					if heartbeatAt != 2 || fetchEpoch != 5 {
						s.Errorf("the heartbeat went to broker %d, and the fetch had the epoch %d", heartbeatAt, fetchEpoch)
					}
				})
			})
		})
	}
}

func TestAClientThatStartsAtACutOffBrokerFindsTheOthers(t *testing.T) {
	runScripted(t, func(s *scripted) {
		s.cutOffFirstBroker(2, 3)
		s.wantLeader(2)
	})
}

func TestAnOldLeaderIsNotTrustedAgainWhenTheOthersAreOutOfReach(t *testing.T) {
	runScripted(t, func(s *scripted) {
		s.cutOffFirstBroker(2, 3)
		s.wantLeader(2)
		s.locked(func() { s.views = map[int32]view{1: s.views[1]} })
		if end, err := s.client.End(s.Context(), firstPartition); !isUnanswered(err) {
			s.Fatalf("got the end %d and %v, want an outage", end, err)
		}

		// A cluster that was restored as a whole has low epochs for good.
		s.locked(func() { s.views[2], s.views[3] = s.views[1], s.views[1] })
		s.wantLeader(1)
	})
}

func TestTheEndOfAnOldLeadersLogIsNotTakenForATruncation(t *testing.T) {
	runScripted(t, func(s *scripted) {
		s.wantLeader(1)
		s.cutOffFirstBroker(2, 3)
		s.script(func(e exchange) outcome {
			if reply, ok := e.reply.(*kmsg.FetchResponse); ok && e.broker == 1 {
				reply.Topics[0].Partitions[0].ErrorCode = int16(kafka.OffsetOutOfRange)
			}
			return replies
		})
		_, err := s.client.Read(s.Context(), firstPartition, 9, 0)
		s.must(err)
	})
}

func TestAWriteLeavesACutOffLeader(t *testing.T) {
	runScripted(t, func(s *scripted) {
		p, batches := s.producer(), s.batches(1, 1, 10)
		s.wantLeader(1)
		s.cutOffFirstBroker(2, 3)
		s.script(func(e exchange) outcome {
			if reply, ok := e.reply.(*kmsg.ProduceResponse); ok && e.broker == 1 {
				reply.Topics[0].Partitions[0].ErrorCode = int16(kafka.RequestTimedOut)
			}
			return replies
		})
		s.must(p.Send(s.Context(), batches))
	})
}

func TestEveryCallOutlivesSilentConnections(t *testing.T) {
	for name, call := range map[string]func(*scripted, *Producer) error{
		"read": func(s *scripted, _ *Producer) error {
			_, err := s.client.Read(s.Context(), firstPartition, 0, 0)
			return err
		},
		"list": func(s *scripted, _ *Producer) error {
			_, err := s.client.List(s.Context(), []string{"t"})
			return err
		},
		"append": func(s *scripted, _ *Producer) error { return s.client.Append(s.Context(), firstPartition, Record{}) },
		"init": func(s *scripted, p *Producer) error {
			return p.Init(s.Context(), time.Minute, func() error { return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			runScripted(t, func(s *scripted) {
				p := s.producer()
				s.wantLeader(1)
				var silentUpTo int
				s.locked(func() { silentUpTo = s.conns })
				s.script(func(e exchange) outcome {
					if e.conn <= silentUpTo {
						return staysSilent
					}
					return replies
				})
				began := time.Now()
				if err := call(s, p); err != nil || time.Since(began) > 25*time.Second {
					s.Fatalf("with the open connections silent, it took %s and gave %v", time.Since(began), err)
				}

				s.script(func(exchange) outcome { return staysSilent })
				began = time.Now()
				if err := call(s, p); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) > time.Minute {
					s.Fatalf("with all connections silent, it took %s and gave %v", time.Since(began), err)
				}
			})
		})
	}
}

func TestANewTopicGetsItsLeastReplicas(t *testing.T) {
	for name, c := range map[string]struct {
		brokers                     []int32
		configured, byDefault, want int16
		policyForbids               bool
	}{
		"three brokers":      {brokers: []int32{1, 2, 3}, byDefault: 1, want: 3},
		"two brokers":        {brokers: []int32{1, 2}, byDefault: 1, want: -1},
		"a higher default":   {brokers: []int32{1, 2, 3}, byDefault: 4, want: -1},
		"a configured count": {brokers: []int32{1, 2, 3}, configured: 2, byDefault: 1, want: 2},
		"a policy":           {brokers: []int32{1, 2, 3}, byDefault: 2, policyForbids: true, want: -1},
	} {
		t.Run(name, func(t *testing.T) {
			runScripted(t, func(s *scripted) {
				var createdWith int16
				v := view{brokers: c.brokers, leader: 1}
				s.views = map[int32]view{1: v, 2: v, 3: v}
				s.script(func(e exchange) outcome {
					switch reply := e.reply.(type) {
					case *kmsg.MetadataResponse:
						if createdWith == 0 && len(reply.Topics) > 0 {
							reply.Topics[0].ErrorCode = int16(kafka.UnknownTopicOrPartition)
						}
					case *kmsg.CreateTopicsResponse:
						request := e.request.(*kmsg.CreateTopicsRequest)
						reply.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "t", ReplicationFactor: c.byDefault}}
						if asked := request.Topics[0].ReplicationFactor; c.policyForbids && asked != -1 {
							reply.Topics[0].ErrorCode = int16(kafka.PolicyViolation)
						} else if !request.ValidateOnly {
							createdWith = asked
						}
					}
					return replies
				})
				_, err := s.client.Ensure(s.Context(), TopicSpec{Name: "t", Partitions: 1, Replicas: int(c.configured), MinReplicas: 3})
				s.must(err)
				s.locked(func() {
					if createdWith != c.want {
						s.Errorf("it was created with %d replicas, want %d", createdWith, c.want)
					}
				})
			})
		})
	}
}
