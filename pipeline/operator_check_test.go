package pipeline_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// checkedLog and checkedSink implement only the methods that Check may call. Any other method panics.
type checkedLog struct{ pipeline.Splitter }

func (checkedLog) Partitions(context.Context, pipeline.Request) ([]pipeline.Partition, error) {
	return []pipeline.Partition{{Name: "p0", Collection: "orders"}, {Name: "p1", Collection: "orders"}}, nil
}

func (checkedLog) Feed(r pipeline.Request) (pipeline.Feed, error) {
	return checkedPartition{name: r.Partition.Name}, nil
}

type checkedPartition struct {
	pipeline.Feed
	name string
}

func (p checkedPartition) Check(_ context.Context, c *pipeline.Checkup) {
	c.OK("it is there")
	if p.name == "p0" {
		c.Warn("it is trimmed", "Keep more")
	}
}

type checkedSink struct {
	pipeline.Sink
	down bool
}

func (checkedSink) Needs() []pipeline.Need { return []pipeline.Need{{Collection: "orders"}} }

func (s checkedSink) Read(_ context.Context, stream string) (pipeline.Record, error) {
	switch {
	case s.down:
		return pipeline.Record{}, &recovery.Fault{Cause: recovery.SinkUnreachable, Err: errors.New("it is down")}
	case strings.HasSuffix(stream, "/p1"):
		return pipeline.Record{Report: json.RawMessage(`{"format":999}`)}, nil
	}
	return pipeline.Record{}, nil
}

func (checkedSink) Check(_ context.Context, c *pipeline.Checkup) { c.OK("it fits") }

func TestCheckNamesThePartitionsWithProblemsAndAsksTheSinkOnce(t *testing.T) {
	for sink, want := range map[checkedSink][]string{
		{}:           {"ok source partitions: 2", "warning source p0: it is trimmed", "problem ledger p1: ", "ok sink it fits"},
		{down: true}: {"ok source partitions: 2", "problem sink it is down", "warning source p0: it is trimmed"},
	} {
		remarks, err := pipeline.Check(t.Context(), "s", checkedLog{}, sink)
		if err != nil || !slices.EqualFunc(remarks, want, func(r pipeline.Remark, want string) bool {
			return strings.HasPrefix(fmt.Sprintf("%s %s %s", r.Severity, r.Subject, r.Text), want)
		}) {
			t.Errorf("got %+v, %v; want %q", remarks, err, want)
		}
	}
}

func TestCheckupIgnoresADuplicateButNotASimilarName(t *testing.T) {
	sink := warningSink{texts: []string{"list: myshop.orders keeps no images", "myshop.orders keeps no images", "shop.orders keeps no images"}}
	remarks, err := pipeline.Check(t.Context(), "s", checkedLog{}, sink)
	var got []string
	for _, r := range remarks {
		if r.Subject == "sink" {
			got = append(got, r.Text)
		}
	}
	if want := []string{sink.texts[0], sink.texts[2]}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

type warningSink struct {
	checkedSink
	texts []string
}

func (s warningSink) Check(_ context.Context, c *pipeline.Checkup) {
	for _, text := range s.texts {
		c.Warn(text, "Fix it")
	}
}
