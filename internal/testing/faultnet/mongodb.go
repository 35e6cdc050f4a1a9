package faultnet

import (
	"bufio"
	"encoding/binary"
	"errors"
	"net"
	"net/url"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	mongoHeaderBytes = 16 // length, request id, response to, opcode
	mongoMaxBytes    = 64 << 20

	opReply = 1 // answers the first hello on a connection
	opMsg   = 2013
	// Where the one document of a reply begins.
	opReplyDocument = mongoHeaderBytes + 20
	opMsgDocument   = mongoHeaderBytes + 5

	checksumPresent = 1
	checksumBytes   = 4
)

// NewMongoDB opens a link to the servers of a mongodb:// URL without TLS.
//
// A driver connects to the members that a replica set names in its hello
// replies, whatever its URL said. So each member gets a port of the link, and
// the replies are rewritten to name those ports.
func NewMongoDB(serverURL string) (*Link, error) {
	// net/url cannot parse every list of hosts.
	rest, plain := strings.CutPrefix(serverURL, "mongodb://")
	rest, query, _ := strings.Cut(rest, "?")
	authority, database, _ := strings.Cut(rest, "/")
	afterLogin := strings.LastIndexByte(authority, '@') + 1
	hosts := strings.Split(authority[afterLogin:], ",")
	settings, _ := url.ParseQuery(strings.ToLower(query))
	if !plain || settings.Get("tls") == "true" || settings.Get("ssl") == "true" || hosts[0] == "" {
		return nil, errors.New("a link to MongoDB needs a mongodb:// URL without TLS")
	}

	l := newLink()
	l.newReaders = func() (requests, replies messageReader) { return readBytes, l.readMongoReply }
	for i, host := range hosts {
		var err error
		hosts[i], err = l.routeMember(host)
		if err != nil {
			l.Close()
			return nil, err
		}
	}
	l.url = "mongodb://" + authority[:afterLogin] + strings.Join(hosts, ",") + "/" + database
	if query != "" {
		l.url += "?" + query
	}
	return l, nil
}

func (l *Link) routeMember(host string) (string, error) {
	if _, _, err := net.SplitHostPort(host); err != nil {
		host += ":27017"
	}
	return l.route(strings.ToLower(host))
}

func (l *Link) readMongoReply(buf []byte, r *bufio.Reader) ([]byte, error) {
	header, err := r.Peek(mongoHeaderBytes)
	if err != nil {
		return buf, err
	}
	length := binary.LittleEndian.Uint32(header)
	if length < mongoHeaderBytes || length > mongoMaxBytes {
		return buf, errors.New("the server does not speak the MongoDB protocol")
	}
	longer, err := readExactly(buf, r, int(length))
	if err != nil {
		return buf, err
	}
	message := longer[len(buf):]
	start, reply := findReply(message)
	l.mu.Lock()
	rewrite := l.rewrite
	l.mu.Unlock()
	var rewritten []byte
	switch {
	case isHello(reply):
		rewritten, err = l.rewriteHello(reply)
		if err != nil {
			return buf, err
		}
	case reply != nil && rewrite != nil:
		rewritten = rewrite(reply)
	default:
		return longer, nil
	}
	binary.LittleEndian.PutUint32(message, uint32(start+len(rewritten)))
	if start == opMsgDocument {
		message[mongoHeaderBytes] &^= checksumPresent // it would no longer match
	}
	return append(longer[:len(buf)+start], rewritten...), nil
}

// RewriteReplies passes every reply of a MongoDB server through rewrite, but for
// a member's hello and a compressed reply. With nil, replies pass unchanged.
func (l *Link) RewriteReplies(rewrite func(reply bson.Raw) bson.Raw) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewrite = rewrite
}

// isHello reports whether a reply is a replica set member's hello. Stored
// documents never appear at the top level of a reply.
func isHello(reply bson.Raw) bool {
	return !reply.Lookup("setName").IsZero() && !reply.Lookup("maxWireVersion").IsZero()
}

// findReply returns the document of a reply and its offset, or nil for any other
// message, such as a compressed one. A hello is never compressed.
func findReply(message []byte) (int, bson.Raw) {
	var start int
	end := len(message)
	switch opcode := binary.LittleEndian.Uint32(message[12:]); {
	case opcode == opReply && end > opReplyDocument:
		start = opReplyDocument
	case opcode == opMsg && end > opMsgDocument+checksumBytes:
		start = opMsgDocument
		if message[mongoHeaderBytes]&checksumPresent != 0 {
			end -= checksumBytes
		}
	default:
		return 0, nil
	}
	return start, message[start:end]
}

func (l *Link) rewriteHello(hello bson.Raw) ([]byte, error) {
	elements, err := hello.Elements()
	if err != nil {
		return nil, err
	}
	var doc bson.D
	for _, element := range elements {
		field := bson.E{Key: element.Key(), Value: element.Value()}
		switch field.Key {
		case "me", "primary":
			if host, ok := element.Value().StringValueOK(); ok {
				field.Value, err = l.routeMember(host)
			}
		case "hosts", "passives", "arbiters":
			field.Value, err = l.routeMembers(element.Value())
		}
		if err != nil {
			return nil, err
		}
		doc = append(doc, field)
	}
	return bson.Marshal(doc)
}

func (l *Link) routeMembers(list bson.RawValue) ([]string, error) {
	var hosts []string
	err := list.Unmarshal(&hosts)
	for i := 0; i < len(hosts) && err == nil; i++ {
		hosts[i], err = l.routeMember(hosts[i])
	}
	return hosts, err
}
