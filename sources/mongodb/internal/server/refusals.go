package server

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/lookalike"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
)

// This file recognises the servers that will never serve the stream as it is configured, so that a first start ends
// and says why.

// refusal returns the fault for an error that means that the user or the server will not do, or nil.
func refusal(err error) *recovery.Fault {
	fault := &recovery.Fault{Cause: recovery.SourceRefused, Err: fmt.Errorf("MongoDB: %w", err)}
	switch code := errcode.Of(err); {
	case code == errcode.Authentication, code == errcode.Atlas && failedToLogIn(err):
		fault.Remedy = "Check the user, password and authSource in the MongoDB URL. With X.509, " + remedyX509
	case code == errcode.UserNotFound:
		fault.Remedy = "MongoDB does not know the user. With X.509, " + remedyX509
	case code == errcode.MechanismUnavailable:
		fault.Remedy = "Set authMechanism in the MongoDB URL to one that the server and the user have"
	case code == errcode.Atlas:
		fault.Err = fmt.Errorf("MongoDB Atlas has refused a request: %w", redactCommand(err))
		fault.Remedy = "If its message names an action, grant the user the role read on that database. " +
			"Otherwise it is a limit of the cluster's tier, which a dedicated cluster does not have"
	case errcode.NotImplemented(err):
		fault.Err = fmt.Errorf("the server lacks a feature of MongoDB that tidemark needs: %w", err)
		fault.Remedy = lookalike.Remedy
	default:
		return nil
	}
	return fault
}

const remedyX509 = "the database $external must have a user whose name is the subject of the client's certificate"

// standaloneFault returns the fault for a server that is neither a member of a replica set nor a mongos.
func (c *Client) standaloneFault(ctx context.Context) *recovery.Fault {
	build, _ := Run[bson.Raw](ctx, c, "admin", buildInfo) // without a reply, the usual advice is the best guess
	if !build.Lookup("ferretdbVersion").IsZero() || !build.Lookup("ferretdb").IsZero() {
		return lookalike.Fault(lookalike.FerretDB)
	}
	return &recovery.Fault{Cause: recovery.SourceRefused,
		Err:    errors.New("MongoDB is a standalone server, and only a replica set has a change stream"),
		Remedy: "Restart mongod with --replSet rs0 and run rs.initiate() once; one member is enough"}
}

// lookalikeOf returns the name of the service that has sent this reply to hello, or "" if it may be MongoDB itself.
func lookalikeOf(hello bson.Raw) string {
	me, _ := hello.Lookup("me").StringValueOK()
	_, inReplicaSet := hello.Lookup("setName").StringValueOK()
	primary, _ := hello.Lookup("isWritablePrimary").BooleanOK()
	switch internal := hello.Lookup("internal"); {
	case lookalike.ByAddress(me) != "":
		return lookalike.ByAddress(me)
	case internal.Type == bson.TypeEmbeddedDocument && !internal.Document().Lookup("cosmos_versions").IsZero():
		return lookalike.CosmosDB
	case internal.Type == bson.TypeEmbeddedDocument && !internal.Document().Lookup("documentdb_versions").IsZero():
		return "DocumentDB"
	case inReplicaSet && primary && hello.Lookup("lastWrite", "opTime").IsZero():
		return "an imitation of MongoDB that has no oplog"
	}
	return ""
}
