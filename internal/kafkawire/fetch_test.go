package kafkawire

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAScanSkipsEndOnlyAtALeaderThatHasAnsweredIt(t *testing.T) {
	runScripted(t, func(s *scripted) {
		wantStarted := func(when string, minEnd int64, want bool) {
			s.Helper()
			_, started, err := s.client.ScanAgain(s.Context(), firstPartition, 0, minEnd, func(Stored) {})
			if started != want || err != nil {
				s.Fatalf("%s, ScanAgain gave %t and %v", when, started, err)
			}
		}
		elect := func(epoch int32) {
			s.locked(func() {
				for broker, v := range s.views {
					v.epoch = epoch
					s.views[broker] = v
				}
			})
			time.Sleep(metadataMaxAge)
			_, err := s.client.Start(s.Context(), firstPartition) // This refreshes the metadata.
			s.must(err)
		}
		elect(4)
		wantStarted("before End", 0, false)
		s.wantLeader(1)

		var requests []kmsg.Request
		s.script(func(e exchange) outcome {
			requests = append(requests, e.request)
			return replies
		})
		wantStarted("after End", 0, true)
		s.locked(func() {
			if fetch, ok := requests[0].(*kmsg.FetchRequest); !ok || len(requests) != 1 || fetch.Topics[0].Partitions[0].CurrentLeaderEpoch != 4 {
				s.Errorf("it sent %+v, want one fetch in the leader's epoch", requests)
			}
		})
		wantStarted("for a log that has become shorter", 1, false)

		s.wantLeader(1)
		time.Sleep(metadataMaxAge)
		wantStarted("with expired metadata", 0, false)
		elect(5)
		wantStarted("after the same broker was elected again", 0, false)
		elect(noEpoch)
		s.wantLeader(1)
		wantStarted("on a service without epochs", 0, false)
	})
}
