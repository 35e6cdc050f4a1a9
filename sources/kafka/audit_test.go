package kafka_test

import (
	"bytes"
	"log/slog"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (s *fixture) auditsNamesPatternsAndExclusions() {
	s.create(s.topic(), 1, nil)
	s.create("audit.shop.a_o", 1, nil)
	s.produce(s.client(), "insert 1")
	named := func(name string) pipeline.Need { return pipeline.Need{Collection: name} }
	matching := func(pattern string, exclusions ...pipeline.Exclusion) pipeline.Need {
		return pipeline.Need{Pattern: regexp.MustCompile(pattern), Exclusions: exclusions}
	}
	hide := func(collection string, paths ...string) pipeline.Exclusion {
		return pipeline.Exclusion{Setting: "exclude_fields", Collection: collection, Paths: paths}
	}
	for _, c := range []struct {
		database           string
		needs              []pipeline.Need
		warning, rejection string
	}{
		{"shop", []pipeline.Need{named("orders"), named("año"), matching("^ord")}, "", ""},
		{"shop", []pipeline.Need{named("orders"), named("items")}, "Kafka has no topic audit.shop.items,", ""},
		{"shop", []pipeline.Need{named("Orders")}, "", "there is the topic audit.shop.orders"},
		{"shop", []pipeline.Need{named("ｏrders")}, "", "there is the topic audit.shop.orders"},
		{"SHOP", []pipeline.Need{named("año")}, "", "there is the topic audit.shop.a_o"},
		{"shop", []pipeline.Need{named("Orders"), named("orders")}, "Kafka has no topic audit.shop.Orders,", ""},
		{"shop", []pipeline.Need{matching("^it")}, "no topic audit.shop.* whose collection matches /^it/", ""},
		{"SHOP", []pipeline.Need{matching(".")}, "", "no topic starts with audit.SHOP., but there is the topic audit.shop."},
		{"shop", []pipeline.Need{matching(".", hide("orders", "note"), hide("shop.año", "x"))}, "", ""},
		{"", []pipeline.Need{matching(".", hide("orders", "note"), hide("año", "x"))}, "", ""},
		{"shop", []pipeline.Need{matching(".", hide("order", "note"))}, "", "Write orders in its place"},
		{"shop", []pipeline.Need{matching(".", hide("customers", "ssn"))}, "no collection that the sink reads matches customers", ""},
		{"shop", []pipeline.Need{matching(".", hide("orders", "notes"))}, "notes (exclude_fields of orders; the nearest is note)", ""},
	} {
		s.config.Database, s.request.Needs = c.database, c.needs
		warnings, err := s.source().AuditPartitions(s.t.Context(), s.request)
		if c.rejection != "" {
			s.wantCause(err, recovery.Misconfigured, c.rejection)
			continue
		}
		if got := strings.Join(warnings, "\n"); err != nil || len(warnings) > 1 || (got == "") != (c.warning == "") || !strings.Contains(got, c.warning) {
			s.t.Errorf("%+v: got %q, %v; want %q", c.needs, warnings, err, c.warning)
		}
	}

	// A topic that has appeared since the last audit is not read either.
	s.config.Database, s.request.Needs = "shop", []pipeline.Need{matching("^orders$", hide("order", "note"))}
	_, err := s.newStream().next()
	s.wantCause(err, recovery.Misconfigured, "Write orders in its place")
}

func (s *fixture) warnsOfRecordsThatSpellTheCollectionDifferently() {
	topic := s.config.TopicPrefix + ".shop.a_b"
	s.create(topic, 1, nil)
	var log bytes.Buffer
	s.request.Needs[0].Collection, s.request.Logger = "a_b", slog.New(slog.NewTextHandler(&log, nil))
	value := []byte(`{"op":"delete","database":"shop","collection":"a b","key":{"_id":1}}`)
	s.must(s.client().ProduceSync(s.t.Context(), &kgo.Record{Topic: topic, Value: value}, &kgo.Record{Topic: topic, Value: value}).FirstErr())
	s.newStream().want("")
	if strings.Count(log.String(), `collection="shop.a b"`) != 1 {
		s.t.Fatalf("the log is %q", &log)
	}
}

func (s *fixture) rejectsDocumentKeysThatCannotBeServed() {
	s.create(s.topic(), 1, nil)
	s.must(s.client().ProduceSync(s.t.Context(), kgo.StringRecord(`{"op":"delete","collection":"orders","key":{"pin":"4711","_id":1}}`)).FirstErr())
	s.request.Needs = []pipeline.Need{{Collection: "orders", DocumentKey: true}}
	s.newStream().want(`delete {"pin":"4711","_id":1}`)

	s.request.Needs[0].Exclusions = []pipeline.Exclusion{{Setting: "mask", Collection: "orders", Paths: []string{"pin"}}}
	_, err := s.newStream().next()
	s.wantCause(err, recovery.Misconfigured, "mask covers pin, a part of the shard key")
	if strings.Contains(err.Error(), "4711") {
		s.t.Fatal(err)
	}

	s.request.Needs = append(s.request.Needs, pipeline.Need{Pattern: regexp.MustCompile("^ord")})
	_, err = s.source().Partitions(s.t.Context(), s.request)
	s.wantCause(err, recovery.Misconfigured, "both with id: document_key and without it")
}
