// Package bearer logs in to Kafka with SASL/OAUTHBEARER (RFC 7628), and keeps the token fresh. The packages below
// sasl supply the tokens, so the Kafka client can import this one without linking their libraries.
package bearer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
)

// separator ends each part of a login message.
const separator = "\x01"

// Provider describes where tokens come from.
type Provider struct {
	// Name is the login's sasl.mechanism in a configuration file.
	Name string
	// Variables are those of the environment from which the tidemark command makes the same login.
	Variables []string
	// Fetch gets a new token. It must return when its context ends. Its errors are of the type *Error.
	Fetch func(context.Context) (Token, error)
	// Extensions are sent to the broker with the token. Each must pass CheckExtension.
	Extensions map[string]string
	// RejectedRemedy says what to do when a broker rejects a token.
	RejectedRemedy string
}

// Error says why there is no token that a broker accepts. It holds no secret and no token.
type Error struct {
	Err    error
	Remedy string
	// Outage says that the issuer of tokens is down or out of reach, and so has not judged the credentials.
	Outage bool
	// TryAgain says that a broker has rejected a token, and that the next login will have another.
	TryAgain bool
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// IsOutageStatus reports whether an issuer's HTTP status says that it cannot serve any request just now.
func IsOutageStatus(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
}

var (
	extensionName  = regexp.MustCompile(`^[A-Za-z]+$`)
	extensionValue = regexp.MustCompile(`^[ -~]+$`)
)

// CheckExtension returns an error if the protocol cannot carry an extension.
func CheckExtension(name, value string) error {
	switch {
	case !extensionName.MatchString(name) || name == "auth":
		return errors.New("an extension's name must have only the letters A-Z and a-z, and cannot be auth")
	case !extensionValue.MatchString(value):
		return errors.New("an extension's value must be printable ASCII")
	}
	return nil
}

// Mechanism is a sasl.Mechanism. It is safe for concurrent use, and its logins share one token.
type Mechanism struct {
	Provider Provider
	tokens   *cache
}

// New returns a mechanism that fetches its first token at the first login.
func New(provider Provider) *Mechanism {
	return &Mechanism{Provider: provider, tokens: newCache(provider.Fetch)}
}

// Name implements sasl.Mechanism.
func (*Mechanism) Name() string { return "OAUTHBEARER" }

// Start implements sasl.Mechanism. Its StateMachine is a *Login.
func (m *Mechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	token, err := m.tokens.get(ctx)
	if err != nil {
		return nil, nil, err
	}
	parts := []string{"n,,", "auth=Bearer " + token.value}
	for _, name := range slices.Sorted(maps.Keys(m.Provider.Extensions)) {
		parts = append(parts, name+"="+m.Provider.Extensions[name])
	}
	return &Login{mechanism: m, token: token}, []byte(strings.Join(parts, separator) + separator + separator), nil
}

// Login is one connection's attempt to log in.
type Login struct {
	mechanism *Mechanism
	token     *cachedToken
}

// Next implements sasl.StateMachine. A broker accepts a token with an empty reply, and otherwise gives its reason.
func (l *Login) Next(_ context.Context, reply []byte) (done bool, response []byte, err error) {
	if len(reply) > 0 {
		return false, nil, fmt.Errorf("the token was not accepted: %s", l.Hide(string(reply)))
	}
	l.mechanism.tokens.accepted()
	return true, nil, nil
}

// Hide removes the token from a broker's message.
func (l *Login) Hide(message string) string {
	return strings.ReplaceAll(message, l.token.value, "[hidden]")
}

// Rejected records that a broker has rejected the token, and adds the remedy to its error.
func (l *Login) Rejected(rejection error) *Error {
	replaced := l.mechanism.tokens.rejected(l.token)
	return &Error{Err: rejection, Remedy: l.mechanism.Provider.RejectedRemedy, TryAgain: replaced}
}
