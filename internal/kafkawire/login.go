package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
)

// login is one connection's SASL conversation.
type login struct {
	mechanism string
	machine   sasl.StateMachine
	first     []byte // the client's first message
}

// connect returns a new connection that has logged in, if the client has a mechanism.
func (c *Client) connect(ctx context.Context, addr string) (*conn, error) {
	if c.sasl == nil {
		return c.dial(ctx, addr, nil)
	}
	cn, err := c.dialAndLogIn(ctx, addr)
	if rejection, ok := errors.AsType[*bearer.Error](err); ok && rejection.TryAgain {
		return c.dialAndLogIn(ctx, addr)
	}
	return cn, err
}

// dialAndLogIn starts the mechanism before it dials, so that a wait for a token is not taken for the broker's silence.
func (c *Client) dialAndLogIn(ctx context.Context, addr string) (*conn, error) {
	host, port, _ := net.SplitHostPort(addr) // The dial reports an invalid address.
	number, _ := strconv.Atoi(port)
	ctx = sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number})
	machine, first, err := c.sasl.Start(ctx)
	l := &login{mechanism: c.sasl.Name(), machine: machine, first: first}
	switch {
	case isTokenError(err):
		return nil, err
	case err != nil:
		return nil, l.failure(kafka.SASLAuthenticationFailed, err.Error())
	}
	return c.dial(ctx, addr, l)
}

func isTokenError(err error) bool {
	_, ok := errors.AsType[*bearer.Error](err)
	return ok
}

// run logs a connection in. If the broker limits the session, the connection is replaced halfway through that time.
func (l *login) run(ctx context.Context, cn *conn) error {
	reply, err := cn.RoundTrip(&saslhandshake.Request{Mechanism: l.mechanism})
	if err != nil {
		return err
	}
	if r := reply.(*saslhandshake.Response); r.ErrorCode != 0 {
		return l.failure(kafka.Error(r.ErrorCode), fmt.Sprintf("the listener offers %q", r.Mechanisms))
	}
	for message, done := l.first, false; !done; {
		reply, err := cn.RoundTrip(&saslauthenticate.Request{AuthBytes: message})
		if err != nil {
			return err
		}
		r := reply.(*saslauthenticate.Response)
		if r.ErrorCode != 0 {
			return l.failure(kafka.Error(r.ErrorCode), r.ErrorMessage)
		}
		if r.SessionLifetimeMs > 0 {
			cn.expires = time.Now().Add(time.Duration(r.SessionLifetimeMs) * time.Millisecond / 2)
		}
		done, message, err = l.machine.Next(ctx, r.AuthBytes)
		if err != nil {
			return l.failure(kafka.SASLAuthenticationFailed, err.Error())
		}
	}
	return nil
}

func (l *login) failure(code kafka.Error, message string) error {
	rejection := &Error{Code: code, Op: opLogIn, Name: l.mechanism, Message: message}
	withToken, ok := l.machine.(*bearer.Login)
	if !ok || code != kafka.SASLAuthenticationFailed {
		return rejection
	}
	rejection.Message = withToken.Hide(message)
	return withToken.Rejected(rejection)
}
