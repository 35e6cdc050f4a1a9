package kafka_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (s *fixture) listsWhatPatternsSelect() {
	for _, name := range []string{"shop.a_b", "shop.orders", "shop.old", "crm.orders", "transaction"} {
		s.create("patterns."+name, 1, nil)
	}
	for database, want := range map[string]string{
		"shop": "[{patterns.shop.a_b-0 a b false} {patterns.shop.orders-0 orders false}]",
		"":     "[{patterns.crm.orders-0 crm.orders false} {patterns.shop.a_b-0 shop.a b false} {patterns.shop.orders-0 shop.orders false}]",
	} {
		s.config.Database = database
		s.request.Needs = []pipeline.Need{{Collection: "a b"}, {Pattern: regexp.MustCompile(""), Except: []*regexp.Regexp{regexp.MustCompile("old")}}}
		if database == "" {
			s.request.Needs[0].Collection = "shop.a b"
		}
		if got, err := s.source().Partitions(s.t.Context(), s.request); err != nil || fmt.Sprint(got) != want {
			s.t.Errorf("got %v, %v", got, err)
		}
	}
}

// join starts a member and returns its partitions, which are nil between two assignments.
func (s *fixture) join() (held *atomic.Pointer[[]pipeline.Partition], leave func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	held, done := new(atomic.Pointer[[]pipeline.Partition]), make(chan struct{})
	source, request := s.source(), s.request
	go func() {
		defer close(done)
		if err := source.Share(ctx, request, func(ctx context.Context, partitions []pipeline.Partition) {
			held.Store(&partitions)
			<-ctx.Done()
			held.Store(nil)
		}); err != nil {
			s.t.Error(err)
		}
	}()
	leave = func() {
		cancel()
		<-done
	}
	s.t.Cleanup(leave)
	return held, leave
}

func (s *fixture) awaitAssignments(each int, members ...*atomic.Pointer[[]pipeline.Partition]) {
	s.t.Helper()
	integration.Eventually(s.t, fmt.Sprint(each, " partitions each"), func() error {
		var all []pipeline.Partition
		for _, m := range members {
			held := m.Load()
			if held == nil || len(*held) != each || slices.ContainsFunc(*held, func(p pipeline.Partition) bool { return slices.Contains(all, p) }) {
				return fmt.Errorf("one holds %v, and others %v", held, all)
			}
			all = append(all, *held...)
		}
		return nil
	})
}

// The broker has its default bounds for a session, and creates topics on demand.
func (s *fixture) dividesPartitionsAmongMembers() {
	s.request.Needs = append(s.request.Needs, pipeline.Need{Collection: "items"})
	const items = "group.shop.items"
	a, _ := s.join()
	b, leave := s.join()
	s.awaitAssignments(0, a, b)
	s.create(s.topic(), 3, nil)
	s.create(items, 1, nil)
	s.awaitAssignments(2, a, b)

	otherStream := s.request
	s.config.GroupID, otherStream.Stream = "tidemark.group.read", "another"
	s.wantCause(s.source().Share(s.t.Context(), otherStream, nil), recovery.Misconfigured, "group_id")

	_, err := s.admin.DeleteTopic(s.t.Context(), items)
	s.must(err)
	leave()
	s.awaitAssignments(3, a)
	if topics, err := s.admin.ListTopics(s.t.Context()); err != nil || topics.Has(items) {
		s.t.Fatalf("a topic has come back: %v", err)
	}
}

// A member that kept its leases would keep the others from the partitions that it cannot read.
func (s *fixture) givesUpPartitionsWhenCutOff() {
	s.create(s.topic(), 2, nil)
	a, _ := s.join()
	link := s.broker.Link()
	s.config.Brokers = link.Brokers()
	b, _ := s.join()
	s.awaitAssignments(1, a, b)
	link.Cut()
	s.awaitAssignments(2, a)
	integration.Eventually(s.t, "the member to release its partitions", func() error {
		if held := b.Load(); held != nil {
			return fmt.Errorf("it holds %v", *held)
		}
		return nil
	})
	link.Heal()
	s.awaitAssignments(1, a, b)
}

func (s *fixture) namesMissingACLs() {
	s.create(s.topic(), 1, nil)
	s.produce(s.client(), "insert 1")
	login := s.broker.Login()
	ca, err := os.ReadFile(login.CAFile)
	s.must(err)
	s.config.Brokers, s.config.TLS = login.Brokers, &tls.Config{RootCAs: x509.NewCertPool()}
	s.config.TLS.RootCAs.AppendCertsFromPEM(ca)
	s.config.SASL = plain.Mechanism{Username: login.User, Password: login.Password}
	source := s.source()
	s.wantCause(source.Share(s.t.Context(), s.request, nil), recovery.SourceRefused, "on the topic "+s.topic())
	read := kadm.NewACLs().Allow("User:" + login.User).Topics(s.topic()).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	_, err = s.admin.CreateACLs(s.t.Context(), read)
	s.must(err)
	integration.Eventually(s.t, "the grant", func() error {
		_, err := source.Partitions(s.t.Context(), s.request)
		return err
	})
	s.newStream().want("insert 1")
	s.wantCause(source.Share(s.t.Context(), s.request, nil), recovery.SourceRefused, "Read on the group tidemark.acls.read")
}
