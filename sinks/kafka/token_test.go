package kafka_test

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/fakelogin"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sasl/oauthbearer"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// streamOutlivesItsTokens runs a stream on tokens of two seconds. The broker ends each session when its token
// expires, or after connections.max.reauth.ms.
func streamOutlivesItsTokens(r *rig) {
	ctx, tokens := r.Context(), fakelogin.StartTokenServer(r, 2*time.Second)
	tokens.SetGrace(time.Hour) // On a slow machine a token can expire on its way, and a process that is starting gives up at that.
	_, err := r.admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:"+r.name).Topics(r.name, r.checkpointTopic()).
		TransactionalIDs("tidemark."+r.name).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))
	r.must(err)
	sinkWith := func(scope string) *kafka.Sink {
		config := r.logins("")[0]
		config.SASL, err = oauthbearer.New(oauthbearer.Config{
			TokenURL: tokens.URL, ClientID: r.name, ClientSecret: fakelogin.ClientSecret,
			Scopes: []string{scope}, Extensions: map[string]string{"logicalCluster": "lkc-1"},
		})
		r.must(err)
		return r.sink(config, byCustomer(r.name))
	}
	integration.Eventually(r, "the rejection of a wrong scope", func() error {
		_, err := sinkWith("email").Read(ctx, r.name)
		return isFault(err, recovery.SinkRefused, "the token was not accepted", "scopes")
	})

	s, sink := r.shop(), sinkWith("kafka")
	integration.Eventually(r, "the login and the ACLs", func() error { return sink.Create(ctx, r.name) })
	process := s.start(r.name, sink, pipeline.WithLease(time.Minute))
	s.awaitApplied(r.name, 0)
	tokens.SetGrace(0)
	stop := s.keepPlacing(1)
	renewed := tokens.Issued() + 4
	integration.Eventually(r, "four more tokens", func() error {
		if issued := tokens.Issued(); issued < renewed {
			return fmt.Errorf("%d have been issued", issued)
		}
		return nil
	})

	tokens.SetDown(true)
	integration.Eventually(r, "the outage", func() error {
		_, err := sink.Read(ctx, r.name)
		return isFault(err, recovery.SinkUnreachable, "the token server")
	})
	stop()
	r.must(s.place(ctx, customers))
	tokens.SetDown(false)
	s.wantEveryOrder(r.name, false)
	r.must(process.stop())
	next := r.hold(r.sink(kafka.Config{}), "next", time.Minute)
	if next.Epoch() != 2 {
		r.Errorf("the stream has taken the lease %d times", next.Epoch()-1)
	}
	r.must(next.Release(ctx, nil))
}
