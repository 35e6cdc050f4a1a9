package watermill_test

import (
	"context"
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/testing/logtest"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
)

// eventLogKeepsItsOrder lets the publisher reject the bad events, in the middle of its batches.
func eventLogKeepsItsOrder(f *fixture) {
	var taken int
	logtest.Run(f.t, f.db, logtest.Subject{
		Stream: f.stream, Lanes: 4,
		NewSink: func(check func(logtest.Event) error) pipeline.Sink {
			f.broker.beforeEach(func(key string) error { return check(logtest.Event{Bad: key == "true"}) })
			return watermill.New(&f.broker, f.ledger, watermill.Config{},
				watermill.Project(logtest.Collection, func(_ context.Context, c pipeline.Change[logtest.Event]) ([]watermill.Message, error) {
					metadata := map[string]string{watermill.MetadataKey: strconv.FormatBool(c.Document.Bad), "account": c.Document.Account}
					return []watermill.Message{{Topic: "events", Payload: []byte(strconv.Itoa(c.Document.Version)), Metadata: metadata}}, nil
				}, watermill.EventLog(logtest.Key, logtest.Sequence)))
		},
		Take: func() (events []logtest.Event) {
			all, seen := f.broker.all(), map[string]bool{}
			for _, msg := range all[taken:] {
				version, err := strconv.Atoi(string(msg.Payload))
				f.must(err)
				if !seen[msg.UUID] { // a rejection repeats the messages before it in its batch
					seen[msg.UUID], events = true, append(events, logtest.Event{Account: msg.Metadata["account"], Version: version})
				}
			}
			taken = len(all)
			return events
		},
	})
}
