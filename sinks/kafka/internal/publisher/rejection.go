package publisher

import (
	"context"
	"errors"
	"slices"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// errStartOver says that the brokers have rejected a batch, and that the attempt now knows how to do better.
var errStartOver = errors.New("the attempt must start over after a rejected batch")

// classify decides what follows from the producer's error. A batch that was too large is sent again in smaller ones.
// A record that a broker rejects makes its event a bad one. If the broker does not say which of a batch's records it
// means, each of them is sent again in a batch of its own.
func (a *Attempt) classify(ctx context.Context, err error) error {
	if errors.Is(err, kafkawire.ErrSmallerBatches) {
		return errStartOver
	}
	rejection, ok := errors.AsType[*kafkawire.Error](err)
	if !ok || rejection.Batch == nil || slices.Contains(rejection.Batch.Tags, kafkawire.NoTag) || fixFor(rejection) == "" {
		return a.p.classify(ctx, err)
	}
	tags, culprits := rejection.Batch.Tags, rejection.Records
	if len(tags) == 1 {
		culprits = []int{0}
	}
	if len(culprits) == 0 {
		for _, tag := range tags {
			a.suspected[idOf(a.projected[tag].event)] = true
		}
	}
	for _, index := range culprits {
		cause := a.projected[tags[index]]
		bad := badRecord(cause.event, err, fixFor(rejection))
		if !cause.canPark {
			return bad
		}
		a.rejected[idOf(cause.event)] = bad
	}
	return errStartOver
}

// fixFor says how to make a topic accept a record that it has rejected. It returns "" if the record is not the cause.
func fixFor(rejection *kafkawire.Error) string {
	switch rejection.Code {
	case kafkago.MessageSizeTooLarge:
		return raiseLimit(rejection.Name)
	case kafkago.RecordListTooLarge:
		return "Raise segment.bytes of the topic " + rejection.Name
	case kafkago.InvalidRecord:
		return "Change the record, or the setting of the topic " + rejection.Name + " that forbids it (such as cleanup.policy or a validation of schemas),"
	case kafkago.InvalidTimestamp:
		if rejection.Batch.HasOwnTimes() { // Otherwise a clock is wrong.
			return "Raise message.timestamp.before.max.ms or message.timestamp.after.max.ms of the topic " + rejection.Name
		}
	}
	return ""
}
