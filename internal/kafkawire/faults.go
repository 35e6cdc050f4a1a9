package kafkawire

import (
	"errors"

	"github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/recovery"
)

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
	_, unanswered := errors.AsType[*ConnError](err)
	switch {
	case answered && rejection.Code == kafka.SASLAuthenticationFailed:
		fault.Remedy = "Check the username and password under sasl, and that the user has a password for that mechanism"
	case answered && (rejection.Code == kafka.UnsupportedSASLMechanism || rejection.Code == kafka.IllegalSASLState):
		fault.Remedy = "Set sasl.mechanism to one that the listener offers, or remove sasl if it offers none"
	case answered:
		fault.Cause, fault.Remedy = r.Diagnose(rejection)
	case !unanswered:
		return recovery.Classify(err, r.Failed)
	case isTLSRejection(err):
		fault.Remedy = "Check tls: ca_file must have signed the broker's certificate, which must name its host, and a broker may require cert_file and key_file"
	default:
		fault.Cause = r.Unreachable
		fault.Remedy = "Check that Kafka is running, and that brokers and its advertised.listeners can be reached from here; " +
			"a listener also closes the connection when tls or sasl is not set as it expects"
	}
	return fault
}
