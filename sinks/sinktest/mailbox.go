package sinktest

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func mailbox(t *ruleTest) {
	h := t.start(longLease, 1)
	ours, _ := h.sink.(pipeline.Mailbox)
	theirs, _ := t.newProcess().(pipeline.Mailbox)
	wantPosted := func(stream, want string) {
		t.eventually(func() error {
			got, err := ours.Posted(t.ctx, stream)
			t.must("Posted", err)
			if (got == nil) != (want == "") || (got != nil && toJSON(got) != want) {
				return fmt.Errorf("the request is %q, and should be %q", got, want)
			}
			return nil
		})
	}
	wantPosted(t.stream, "")
	open := h.begin(0, 2, "a")
	for _, request := range []string{"rebuild", "retry"} {
		t.must("Post", theirs.Post(t.ctx, t.stream, reportOf(request)))
		wantPosted(t.stream, string(reportOf(request)))
	}
	t.must("Commit after a Post", open.commit(laneAt(2, 1)))
	t.must("Renew after a Post", h.lease.Renew(t.ctx, reportOf("alive")))
	wantPosted(t.stream, string(reportOf("retry")))
	wantPosted(t.stream+"-other", "")
}
