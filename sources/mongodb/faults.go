package mongodb

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The server's error codes.
const (
	codeUnauthorized        = 13
	codeAuthentication      = 18
	codeShardNotFound       = 70
	codeInvalidNamespace    = 73
	codeOvertaken           = 136
	codeView                = 166
	codeSnapshotTooOld      = 239
	codeSnapshotUnavailable = 246
	codeStaleChunkHistory   = 250
	codeMigrationConflict   = 272
	codeTokenNotFound       = 280
	codeHistoryLost         = 286
	codeOtherCollection     = 361
	codeShardRemoved        = 464
	codeAtlasRefusal        = 8000
	codeTooLarge            = 10334
)

// unsupportedCodes say that the server will never answer a request from this user, however often it is sent.
// Any other code may be a passing fault, so a check that meets one is made again and never dropped.
var unsupportedCodes = []int32{
	codeUnauthorized, codeAtlasRefusal,
	20,  // IllegalOperation, as for the database local through mongos
	59,  // CommandNotFound
	115, // CommandNotSupported
	238, // NotImplemented
	323, // APIStrictError, for a command outside the Stable API
	codeInvalidNamespace, codeView,
}

// optionCodes are those with which a server rejects an option that it does not know or has turned off.
var optionCodes = []int32{
	2,   // BadValue
	9,   // FailedToParse
	72,  // InvalidOptions
	224, // QueryFeatureNotAllowed
}

// firstAssertionCode begins the codes that have no name, and stand for a place in the server's source. Most
// reject a request's form, as 40415 does an unknown field.
const firstAssertionCode = 15000

// code returns the server's code for an error, or 0.
func code(err error) int32 {
	commandErr, _ := errors.AsType[mongo.CommandError](err)
	return commandErr.Code
}

// unsupported reports whether the server will never answer the request.
func unsupported(err error) bool { return slices.Contains(unsupportedCodes, code(err)) }

// resumable reports whether a request with an option that not every server has may well succeed if it is sent
// again as it is.
func resumable(err error) bool {
	commandErr, _ := errors.AsType[mongo.CommandError](err)
	if commandErr.HasErrorLabel("ResumableChangeStreamError") || commandErr.HasErrorLabel("RetryableError") {
		return true
	}
	return !unsupported(err) && !slices.Contains(optionCodes, commandErr.Code) && commandErr.Code < firstAssertionCode
}

// untrusted returns the refusal of a member's certificate, if that is why no server was found.
func untrusted(err error) error {
	selection, _ := errors.AsType[topology.ServerSelectionError](err)
	for _, member := range selection.Desc.Servers {
		if tlserr.IsUntrustedCertificate(member.LastError) {
			return member.LastError
		}
	}
	return nil
}

// optional drops the error of a request that we can do without, if the server will never answer it, or if it has
// one of the expected codes.
func optional(err error, expected ...int32) error {
	if unsupported(err) || slices.Contains(expected, code(err)) {
		return nil
	}
	return err
}

// withoutCommand shortens a refusal that repeats the whole command, with the _ids and the resume token in it.
func withoutCommand(err error) error {
	before, command, found := strings.Cut(err.Error(), " to execute command { ")
	if !found {
		return err
	}
	name, _, _ := strings.Cut(command, ":")
	return mongo.CommandError{Code: code(err), Message: before + " to run " + name}
}

// classify gives an error its cause. One that it does not know is retried.
func (f *feed) classify(err error) error {
	if _, known := errors.AsType[*recovery.Fault](err); known || err == nil {
		return err
	}
	fault := &recovery.Fault{Cause: recovery.SourceFailed, Err: fmt.Errorf("MongoDB: %w", err)}
	switch code(err) {
	case codeAuthentication, codeAtlasRefusal:
		fault.Cause, fault.Remedy = recovery.SourceRefused, "Check the user, password and authSource in the MongoDB URL"
	case codeUnauthorized:
		fault.Err = fmt.Errorf("MongoDB: %w", withoutCommand(err))
		fault.Cause, fault.Remedy = recovery.SourceRefused, "Put a user in the MongoDB URL, and grant it the role readAnyDatabase"
		if f.scope.database != "" {
			fault.Remedy = "Put a user in the MongoDB URL, and grant it the role read on " + f.scope.database
		}
	case codeInvalidNamespace, codeView:
		fault.Cause = recovery.Misconfigured
	case codeHistoryLost:
		fault.Cause, fault.Err = recovery.HistoryLost, fmt.Errorf("history is lost: the oplog no longer reaches the checkpoint: %w", err)
	case codeShardRemoved:
		fault = shardRemoved(err)
	case codeTokenNotFound:
		fault.Cause = recovery.SourceChanged
		fault.Err = fmt.Errorf("the source does not have the checkpoint's event, so it is another cluster or was restored from a backup: %w", err)
	}
	return fault
}
