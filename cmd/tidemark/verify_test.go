package main

import (
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestVerifySummaryCountsEachProblemInTheWordsOfItsSink(t *testing.T) {
	count := func(n int64) pipeline.Keys { return pipeline.Keys{Count: n} }
	for _, c := range []struct {
		toKafka bool
		finding pipeline.Findings
		want    string
	}{
		{false, pipeline.Findings{}, "equal to the source\n"},
		{false, pipeline.Findings{Unfit: count(303)}, "303 cannot be converted\n  303 unfit (the document cannot be converted to a row;"},
		{true, pipeline.Findings{Unfit: count(303)}, "303 cannot be converted\n  303 unfit (the document cannot be converted to a record "},
		{false, pipeline.Findings{Missing: count(2), Unfit: count(3)}, "2 rows are wrong (`tidemark verify out --repair` fixes them), 3 cannot be converted\n"},
		{true, pipeline.Findings{Extra: count(2), Duplicate: count(4)}, "2 keys are wrong (`tidemark verify out --repair` fixes them), 4 with a duplicate _id\n"},
	} {
		c.finding.Target, c.finding.Checked = "orders", 3302
		s := stream{name: "shop/out", sinkName: "out", toKafka: c.toKafka}
		var out strings.Builder
		newVerifyResult(s, pipeline.Verification{Findings: []pipeline.Findings{c.finding}}, false).write(&out)
		if want := "shop/out: orders: 3302 documents checked, " + c.want; !strings.HasPrefix(out.String(), want) {
			t.Errorf("got:\n%s\nwant:\n%s", &out, want)
		}
	}
}

func TestVerifyUsesTheSingularForOne(t *testing.T) {
	found := pipeline.Verification{Findings: []pipeline.Findings{{Target: "orders", Checked: 1, Missing: pipeline.Keys{Count: 1}}}}
	for repaired, want := range map[bool]string{
		false: "1 document checked, 1 row is wrong (`tidemark verify out --repair` fixes it)\n",
		true:  "1 document checked, 1 row repaired\n",
	} {
		var out strings.Builder
		newVerifyResult(stream{name: "shop/out", sinkName: "out"}, found, repaired).write(&out)
		if !strings.Contains(out.String(), want) {
			t.Errorf("got:\n%s\nwant:\n%s", &out, want)
		}
	}
}
