package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A checkpoint, a copy's cursor and a halt's report can each hold a document's _id, some of them several times, so a
// new checkpoint topic takes very large records. A batch must also fit into a segment.
const (
	largestRecordBytes = "33554432"
	segmentBytes       = "52428800" // also the least that Confluent Cloud allows
)

// leaseFieldsBytes is the room that a lease record needs beside its report.
const leaseFieldsBytes = 1 << 10

// OfferReport is SetReport, unless the topic cannot take the report. It then keeps the last one, so that the lease can
// still be renewed and released, and returns a fault.
func (l *Lease) OfferReport(report json.RawMessage) error {
	if bytes := len(report) + leaseFieldsBytes; bytes > l.settings.MaxBatchBytes {
		return l.Topic.explainSize(l.settings.TooLarge(bytes))
	}
	l.SetReport(report)
	return nil
}

// explainSize returns the fault for a record that the checkpoint topic cannot take, and any other error as it is.
func (t *Topic) explainSize(err error) error {
	tooLarge, ok := errors.AsType[*kafkawire.TooLargeError](err)
	if !ok {
		return err
	}
	remedy := "Raise the topic's limits with " + t.alterCommand("max.message.bytes="+largestRecordBytes+",segment.bytes="+segmentBytes)
	if tooLarge.ByRequest {
		remedy = "Raise max_request_bytes"
	}
	return &recovery.Fault{
		Cause: recovery.UnreadableLedger, Remedy: remedy + ". Then run again; nothing was lost",
		Err: fmt.Errorf("the stream's state does not fit into its checkpoint topic, as happens with a very long _id: %w", err),
	}
}

// alterCommand returns the advice to run the command that changes the topic's settings.
func (t *Topic) alterCommand(settings string) string {
	return "`kafka-configs.sh --bootstrap-server " + shell.Quote(strings.Join(t.Cluster.Brokers, ",")) + " --alter --topic " + shell.Quote(t.Name) +
		" --add-config " + settings + "`, and add --command-config if the brokers need TLS or a login"
}
