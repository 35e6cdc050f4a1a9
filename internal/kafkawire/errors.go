package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// retryTimeout bounds the retries of one operation. It is longer than the election after a broker's death.
	retryTimeout = 20 * time.Second
	// The first waits are short because each transaction begins while the last one's markers are
	// being written, which the coordinator answers with CONCURRENT_TRANSACTIONS.
	firstWait, longestWait = time.Millisecond, 250 * time.Millisecond
)

// Op says what a request asked for. Where the request needs an ACL, Op is that ACL's operation and resource type.
type Op string

// The operations.
const (
	OpDescribe        Op = "Describe on the topic"
	OpDescribeConfigs Op = "DescribeConfigs on the topic"
	OpCreate          Op = "Create on the topic"
	OpRead            Op = "Read on the topic"
	OpWrite           Op = "Write on the topic"
	OpTransaction     Op = "Write on the transactional id"
	OpIdempotentWrite Op = "IdempotentWrite on the cluster"
	opGroup           Op = "Read on the group"
	opLogIn           Op = "the login with the SASL mechanism"
)

// RequestOp is the Op of an Error which says that a broker does not support a kind of request.
func RequestOp(key protocol.ApiKey) Op { return Op("the request " + key.String() + " to the broker") }

// Error is an error code in a broker's reply. It wraps its Code.
type Error struct {
	Code kafka.Error
	Op   Op
	// Name is that of the topic, the group, the transactional id, the SASL mechanism or the broker.
	Name string
	// Message is the broker's own explanation, if it gave one.
	Message string
	// Batch is set if the error is about one batch.
	Batch *Batch
	// Records holds the indexes of the batch's records that are at fault, if the broker has named any.
	Records []int
}

func (e *Error) Error() string {
	text := "Kafka rejected " + string(e.Op)
	if e.Name != "" {
		text += fmt.Sprintf(" %q", e.Name)
	}
	text += fmt.Sprintf(": %s (code %d)", e.Code.Title(), int(e.Code))
	if e.Message != "" {
		text += ": " + e.Message
	}
	return text
}

func (e *Error) Unwrap() error { return e.Code }

// brokerError returns nil for the code 0.
func brokerError(code int16, op Op, name, message string) error {
	if code == 0 {
		return nil
	}
	return &Error{Code: kafka.Error(code), Op: op, Name: name, Message: message}
}

// ConnError says that a broker gave no answer. The request may have taken effect, or may still do so.
type ConnError struct {
	Addr string
	Err  error
	sent bool // the connection was open, so the request was sent at least in part
}

func isUnanswered(err error) bool {
	_, unanswered := errors.AsType[*ConnError](err)
	return unanswered
}

func (e *ConnError) Error() string {
	return fmt.Sprintf("no answer from the Kafka broker %s: %v", e.Addr, e.Err)
}

func (e *ConnError) Unwrap() error { return e.Err }

// finalError marks an error that must not be retried, although its cause usually is.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// errIncomplete is for a reply that omits what was asked for.
var errIncomplete = errors.New("the broker's reply is incomplete")

// Fenced reports whether err says that the producer's epoch is over: another producer has taken the
// transactional id, or the transaction timed out.
func Fenced(err error) bool {
	return errors.Is(err, kafka.ProducerFenced) || errors.Is(err, kafka.InvalidProducerEpoch)
}

// ReadDenied reports whether err says that the user lacks the ACL Read on a topic.
func ReadDenied(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == kafka.TopicAuthorizationFailed && e.Op == OpRead
}

// Throttled reports whether err says that a read got no records because of a quota.
func Throttled(err error) bool {
	_, throttled := errors.AsType[*ThrottledError](err)
	return throttled
}

func retriable(err error) bool {
	if _, final := errors.AsType[finalError](err); final {
		return false
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code.Temporary() || e.Code == kafka.ConcurrentTransactions || e.Code == kafka.ReplicaNotAvailable
	}
	return isUnanswered(err) || Throttled(err) || errors.Is(err, errIncomplete)
}

// newBackOff returns waits that grow from firstWait to longest, and stop after the timeout.
func newBackOff(longest, timeout time.Duration) backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstWait), backoff.WithRandomizationFactor(0),
		backoff.WithMaxInterval(longest), backoff.WithMaxElapsedTime(timeout))
}

// retry calls try until it succeeds, fails permanently, or has been failing for retryTimeout. Unlike backoff.Retry,
// it returns try's last error when the context ends, because that error says more than the context's.
func (c *Client) retry(ctx context.Context, try func() error) error {
	var waits backoff.BackOff
	var last error
	for {
		err := try()
		if err == nil {
			return nil
		}
		c.forgetRoutes(err)
		if last == nil {
			waits = newBackOff(longestWait, retryTimeout)
		} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return last
		}
		last = err
		wait := waits.NextBackOff()
		if !retriable(err) || wait == backoff.Stop || sleep.For(ctx, wait) != nil {
			return last
		}
	}
}

// Role holds the causes and remedies with which a source or a sink explains Kafka's errors.
type Role struct {
	Failed, Refused, Unreachable recovery.Cause
	// Diagnose gives a cause and a remedy to any broker's error that is not about the login.
	Diagnose func(*Error) (recovery.Cause, string)
}

// Fault gives a cause and a remedy to an error, which must not be nil.
func (r Role) Fault(err error) *recovery.Fault {
	fault := &recovery.Fault{Cause: r.Refused, Err: err}
	rejection, answered := errors.AsType[*Error](err)
	token, noToken := errors.AsType[*bearer.Error](err)
	switch {
	case noToken && token.Outage:
		fault.Cause, fault.Remedy = r.Unreachable, token.Remedy
	case noToken:
		fault.Remedy = token.Remedy
	case answered && rejection.Code == kafka.SASLAuthenticationFailed:
		fault.Remedy = "Check the username and password under sasl, and that the user has a password for that mechanism"
	case answered && (rejection.Code == kafka.UnsupportedSASLMechanism || rejection.Code == kafka.IllegalSASLState):
		fault.Remedy = "Set sasl.mechanism to one that the listener offers, or remove sasl if it offers none"
	case answered:
		fault.Cause, fault.Remedy = r.Diagnose(rejection)
	case Throttled(err):
		fault.Cause, fault.Remedy = r.Failed, raiseQuota("consumer_byte_rate")
	case errors.Is(err, errRecordUnanswered):
		fault.Cause, fault.Remedy = r.Failed, "If the service limits the size of a request, set max_request_bytes to that limit; a larger record is then a bad event"
	case !isUnanswered(err):
		return recovery.Classify(err, r.Failed)
	case tlserr.IsRejection(err):
		fault.Remedy = "Check tls: ca_file must have signed the broker's certificate, which must name its host, and a broker may require cert_file and key_file"
	default:
		fault.Cause = r.Unreachable
		fault.Remedy = "Check that Kafka is running, and that brokers and its advertised.listeners can be reached from here; " +
			"a listener also closes the connection when tls or sasl is not set as it expects"
	}
	return fault
}
