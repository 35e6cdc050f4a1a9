package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"time"

	kafka "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// patience bounds the retries of one operation. It outlasts the election after a broker's death.
	patience = 20 * time.Second
	// The first waits are short because each transaction begins while the last one's markers are
	// being written, which the coordinator answers with CONCURRENT_TRANSACTIONS.
	firstWait, longestWait = time.Millisecond, 250 * time.Millisecond
)

// Op is what a request asked for, in the words of Kafka's ACLs where it has one.
type Op string

// The operations.
const (
	OpDescribe        Op = "Describe"
	OpDescribeConfigs Op = "DescribeConfigs"
	OpCreate          Op = "Create"
	OpRead            Op = "Read"
	OpWrite           Op = "Write"
	OpTransact        Op = "Transact"
	OpIdempotentWrite Op = "IdempotentWrite"
	OpJoin            Op = "Join"
	OpLogIn           Op = "LogIn"
)

// Error is a broker's refusal. It wraps its Code.
type Error struct {
	Code kafka.Error
	Op   Op
	// Name is that of the topic, the group, the transactional id or the SASL mechanism.
	Name string
	// Message is the broker's own explanation, if it gave one.
	Message string
	// Batch is set when the refusal was of one batch.
	Batch *Batch
}

func (e *Error) Error() string {
	text := fmt.Sprintf("Kafka refused %s on %q: %s (code %d)", e.Op, e.Name, e.Code.Title(), int(e.Code))
	if e.Message != "" {
		text += ": " + e.Message
	}
	return text
}

func (e *Error) Unwrap() error { return e.Code }

func refusal(code int16, op Op, name, message string) error {
	if code == 0 {
		return nil
	}
	return &Error{Code: kafka.Error(code), Op: op, Name: name, Message: message}
}

// ConnError says that a broker gave no answer. The request may have taken effect, or may yet.
type ConnError struct {
	Addr string
	Err  error
}

func (e *ConnError) Error() string {
	return fmt.Sprintf("no answer from the Kafka broker %s: %v", e.Addr, e.Err)
}

func (e *ConnError) Unwrap() error { return e.Err }

// finalError marks an error that would otherwise be retried.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// errIncomplete is for a reply that leaves out what was asked for, as that to a throttled fetch does.
var errIncomplete = errors.New("the broker's reply is incomplete")

// Fenced reports whether err says that the producer's epoch is over: another producer has taken the
// transactional id, or the transaction timed out.
func Fenced(err error) bool {
	return errors.Is(err, kafka.ProducerFenced) || errors.Is(err, kafka.InvalidProducerEpoch)
}

func retriable(err error) bool {
	if _, final := errors.AsType[finalError](err); final {
		return false
	}
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Code.Temporary() || refused.Code == kafka.ConcurrentTransactions || refused.Code == kafka.ReplicaNotAvailable
	}
	_, unanswered := errors.AsType[*ConnError](err)
	return unanswered || errors.Is(err, errIncomplete)
}

// retry calls try until it succeeds, fails for good or has failed for too long. It returns the last
// error, which says more than the context's.
func (c *Client) retry(ctx context.Context, try func() error) error {
	var failingSince time.Time
	var last error
	for wait := firstWait; ; wait = min(wait+wait/2, longestWait) {
		err := try()
		if err == nil {
			return nil
		}
		if !errors.Is(err, kafka.ConcurrentTransactions) {
			c.forgetRoutes()
		}
		if last == nil {
			failingSince = time.Now()
		} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return last
		}
		last = err
		if !retriable(err) || time.Since(failingSince) > patience {
			return err
		}
		if sleep.For(ctx, wait) != nil {
			return err
		}
	}
}
