package server

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// startFake starts a server on loopback that answers each command from replies, by its name, and any other with ok.
// The reply to hello is that of a replica set's primary, changed by replies["hello"], where nil removes a field.
func startFake(t *testing.T, replies map[string]bson.M) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	written := bson.M{"ts": bson.Timestamp{T: 1, I: 1}}
	hello := bson.M{
		"ok": 1, "isWritablePrimary": true, "ismaster": true, "setName": "rs0", "minWireVersion": 0, "maxWireVersion": 21,
		"lastWrite": bson.M{"opTime": written, "majorityOpTime": written},
	}
	maps.Copy(hello, replies["hello"])
	maps.DeleteFunc(hello, func(_ string, value any) bool { return value == nil })
	all := map[string]bson.M{"buildInfo": {"ok": 1, "versionArray": []int32{7, 0, 0}}}
	maps.Copy(all, replies)
	all["hello"], all["isMaster"] = hello, hello
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serveFake(conn, all)
		}
	}()
	return listener.Addr().String()
}

func serveFake(conn net.Conn, replies map[string]bson.M) {
	defer conn.Close() //nolint:errcheck // the client has gone
	const opReply, opQuery, opMsg = 1, 2004, 2013
	type header struct{ Length, ID, ResponseTo, Op int32 }
	for {
		var h header
		if binary.Read(conn, binary.LittleEndian, &h) != nil {
			return
		}
		body := make([]byte, h.Length-16)
		if _, err := io.ReadFull(conn, body); err != nil {
			return
		}
		// An OP_MSG has flags and a section's kind before its document. The handshake is an OP_QUERY, which has flags, a
		// name and two counts, and whose reply has flags, a cursor, an offset and a count.
		command, op, prefix := body[5:], int32(opMsg), make([]byte, 5)
		if h.Op == opQuery {
			command, op, prefix = body[4+bytes.IndexByte(body[4:], 0)+1+8:], opReply, binary.LittleEndian.AppendUint32(make([]byte, 16), 1)
		}
		reply, known := replies[bson.Raw(command).Index(0).Key()]
		if !known {
			reply = bson.M{"ok": 1}
		}
		document, _ := bson.Marshal(reply)
		message, _ := binary.Append(nil, binary.LittleEndian, header{Length: int32(16 + len(prefix) + len(document)), ResponseTo: h.ID, Op: op})
		if _, err := conn.Write(append(append(message, prefix...), document...)); err != nil {
			return
		}
	}
}

// These causes end a first start. The hosted services themselves have not been tried.
func TestServerThatCannotServeIsNamed(t *testing.T) {
	failure := func(code int, message string) bson.M { return bson.M{"ok": 0, "code": code, "errmsg": message} }
	mongos := bson.M{"setName": nil, "lastWrite": nil, "msg": "isdbgrid"}
	for name, c := range map[string]struct {
		user, options string
		replies       map[string]bson.M
		want, wantNot string
	}{
		"DocumentDB by its member's name": {
			replies: map[string]bson.M{"hello": {"me": "a.b.us-east-1.docdb.amazonaws.com:27017"}}, want: "is Amazon DocumentDB",
		},
		"DocumentDB by its version": {
			replies: map[string]bson.M{"buildInfo": {"ok": 1, "versionArray": []int32{5, 0, 0}}}, want: "DocumentDB",
		},
		"DocumentDB by its error": {
			replies: map[string]bson.M{"aggregate": failure(303, "Feature not supported: snapshot")}, want: "lacks a feature",
		},
		"Cosmos DB by its error": {
			replies: map[string]bson.M{"aggregate": failure(115, "$changeStream is not supported")}, want: "Cosmos DB",
		},
		"Cosmos DB by its hello": {
			replies: map[string]bson.M{"hello": {"internal": bson.M{"cosmos_versions": bson.A{"1"}}}}, want: "is Azure Cosmos DB",
		},
		"DocumentDB in China": {
			replies: map[string]bson.M{"hello": {"me": "a.b.cn-north-1.docdb.amazonaws.com.cn:27017"}}, want: "is Amazon DocumentDB",
		},
		"FerretDB": {
			replies: map[string]bson.M{"hello": {"setName": nil, "lastWrite": nil}, "buildInfo": {"ok": 1, "ferretdbVersion": "v1.24.0"}},
			want:    "is FerretDB", wantNot: "--replSet",
		},
		"a replica set without an oplog":  {replies: map[string]bson.M{"hello": {"lastWrite": nil}}, want: "no oplog"},
		"a mongos without a cluster time": {replies: map[string]bson.M{"hello": mongos}, want: "only imitates MongoDB"},
		"an unknown X.509 user": {
			options: "&authMechanism=MONGODB-X509", replies: map[string]bson.M{"authenticate": failure(11, "Could not find user")},
			want: "$external", wantNot: "password",
		},
		"Atlas refuses the login": {
			user: "u:p@", replies: map[string]bson.M{"saslStart": failure(8000, "bad auth : authentication failed")}, want: "password",
		},
		"Atlas refuses a request": {
			replies: map[string]bson.M{"aggregate": failure(8000, "user is not allowed to do action [changeStream]")},
			want:    "grant the user the role read", wantNot: "password",
		},
	} {
		t.Run(name, func(t *testing.T) {
			driver, err := mongo.Connect(options.Client().ApplyURI("mongodb://" + c.user + startFake(t, c.replies) + "/?directConnection=true" + c.options))
			if err != nil {
				t.Fatal(err)
			}
			defer driver.Disconnect(t.Context()) //nolint:errcheck // the server ends with the test
			client := &Client{Mongo: driver}
			_, err = client.Describe(t.Context())
			if err == nil {
				_, err = client.OpenProbe(t.Context(), Probe{})
			}
			fault, _ := errors.AsType[*recovery.Fault](client.Classify(err))
			if fault == nil || (fault.Cause != recovery.SourceRefused && fault.Cause != recovery.SourceUnreachable) ||
				!strings.Contains(fault.Error(), c.want) || (c.wantNot != "" && strings.Contains(fault.Error(), c.wantNot)) {
				t.Errorf("got %v", fault)
			}
		})
	}
}
