package fakelogin

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Login is what a client has sent to log in.
type Login struct {
	ClientID, Token string
	Extensions      map[string]string
}

// StartBroker starts a broker that has no topics, and returns its address. It offers only OAUTHBEARER, and rejects a
// login with the message of check's error. check may be called concurrently.
func StartBroker(t testing.TB, check func(Login) error) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			serving.Go(func() { (&connection{Conn: conn, check: check}).serve() })
		}
	})
	return listener.Addr().String()
}

type connection struct {
	net.Conn
	check    func(Login) error
	loggedIn bool
}

func (c *connection) serve() {
	defer func() { _ = c.Close() }()
	be := binary.BigEndian
	for {
		var size uint32
		if binary.Read(c, be, &size) != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(c, frame); err != nil {
			return
		}
		// The header has the key, the version, the correlation id and the client's id. No version offered has tagged fields.
		request, idEnd := kmsg.RequestForKey(int16(be.Uint16(frame))), 10+int(be.Uint16(frame[8:]))
		request.SetVersion(int16(be.Uint16(frame[2:])))
		if request.ReadFrom(frame[idEnd:]) != nil {
			return
		}
		response := c.answer(request, string(frame[10:idEnd]))
		if response == nil {
			return
		}
		response.SetVersion(request.GetVersion())
		reply := response.AppendTo(append(make([]byte, 4), frame[4:8]...))
		be.PutUint32(reply, uint32(len(reply)-4))
		if _, err := c.Write(reply); err != nil {
			return
		}
	}
}

// answer returns nil for a request that ends the connection.
func (c *connection) answer(request kmsg.Request, clientID string) kmsg.Response {
	switch r := request.(type) {
	case *kmsg.ApiVersionsRequest:
		return &kmsg.ApiVersionsResponse{ApiKeys: []kmsg.ApiVersionsResponseApiKey{
			{ApiKey: int16(kmsg.SASLHandshake), MaxVersion: 1}, {ApiKey: int16(kmsg.SASLAuthenticate), MaxVersion: 1},
			{ApiKey: int16(kmsg.Metadata), MaxVersion: 8},
		}}
	case *kmsg.SASLHandshakeRequest:
		if r.Mechanism != "OAUTHBEARER" {
			return &kmsg.SASLHandshakeResponse{ErrorCode: kerr.UnsupportedSaslMechanism.Code, SupportedMechanisms: []string{"OAUTHBEARER"}}
		}
		return new(kmsg.SASLHandshakeResponse)
	case *kmsg.SASLAuthenticateRequest:
		if err := c.logIn(string(r.SASLAuthBytes), clientID); err != nil {
			return &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: new(err.Error())}
		}
		c.loggedIn = true
		return new(kmsg.SASLAuthenticateResponse)
	case *kmsg.MetadataRequest:
		if c.loggedIn {
			return c.metadata(r)
		}
	}
	return nil
}

func (c *connection) logIn(message, clientID string) error {
	pairs, hasStart := strings.CutPrefix(message, "n,,\x01")
	pairs, hasEnd := strings.CutSuffix(pairs, "\x01\x01")
	values := map[string]string{}
	for pair := range strings.SplitSeq(pairs, "\x01") {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	token, hasToken := strings.CutPrefix(values["auth"], "Bearer ")
	if !hasStart || !hasEnd || !hasToken {
		return errors.New("the message is not one of RFC 7628")
	}
	delete(values, "auth")
	return c.check(Login{ClientID: clientID, Token: token, Extensions: values})
}

func (c *connection) metadata(request *kmsg.MetadataRequest) kmsg.Response {
	own := c.LocalAddr().(*net.TCPAddr)
	response := &kmsg.MetadataResponse{
		ClusterID: new("fake"), Brokers: []kmsg.MetadataResponseBroker{{Host: own.IP.String(), Port: int32(own.Port)}},
	}
	for _, topic := range request.Topics {
		response.Topics = append(response.Topics, kmsg.MetadataResponseTopic{Topic: topic.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
	}
	return response
}
