// Package errcode sorts MongoDB's errors by their codes.
package errcode

import (
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// The server's error codes.
const (
	BadValue            = 2
	Unauthorized        = 13
	Authentication      = 18
	NamespaceNotFound   = 26
	InvalidNamespace    = 73
	CappedPositionLost  = 136
	NotSupportedOnView  = 166
	SnapshotUnavailable = 246
	TokenNotFound       = 280
	HistoryLost         = 286
	UUIDMismatch        = 361
	ShardRemoved        = 464
	Atlas               = 8000
	TooLarge            = 10334
	TooLargeToSplit     = 7182500 // one field of a change event is over 16 MB
)

// Of returns the server's code for an error, or 0.
func Of(err error) int32 {
	commandErr, _ := errors.AsType[mongo.CommandError](err)
	return commandErr.Code
}

// Unsupported reports whether the server will never answer the request for this user, however often it is sent.
// Any other error may be temporary, so a check that fails with one is retried and never dropped.
func Unsupported(err error) bool {
	switch Of(err) {
	case Unauthorized, Atlas, InvalidNamespace, NotSupportedOnView,
		20,  // IllegalOperation, as for the database local through mongos
		323: // APIStrictError, for a command outside the Stable API
		return true
	}
	return NotImplemented(err)
}

// IgnoreUnsupported returns nil if the error is Unsupported or has one of the other codes, and otherwise the error.
// It is for requests that the source can do without.
func IgnoreUnsupported(err error, others ...int32) error {
	if Unsupported(err) || slices.Contains(others, Of(err)) {
		return nil
	}
	return err
}

// Retryable reports whether a request with an option that not every server has may succeed if it is sent again unchanged.
func Retryable(err error) bool {
	// A server rejects an unknown or disabled option with BadValue, FailedToParse, InvalidOptions or QueryFeatureNotAllowed.
	optionCodes := []int32{2, 9, 72, 224}
	// Codes from this one on have no name, and identify an assertion in the server's source. Most reject the form of a
	// request, as 40415 does for an unknown field.
	const firstAssertionCode = 15000

	commandErr, _ := errors.AsType[mongo.CommandError](err)
	if commandErr.HasErrorLabel("ResumableChangeStreamError") || commandErr.HasErrorLabel("RetryableError") {
		return true
	}
	return !Unsupported(err) && !slices.Contains(optionCodes, commandErr.Code) && commandErr.Code < firstAssertionCode
}

// NoSnapshot reports whether a read failed because the server has no snapshot at its time. The server keeps snapshots
// for five minutes, and mongos loses them when data is moved in some ways.
func NoSnapshot(err error) bool {
	// The others are SnapshotTooOld, StaleChunkHistory, MigrationConflict and ShardNotFound.
	return slices.Contains([]int32{SnapshotUnavailable, 239, 250, 272, 70}, Of(err))
}

// NoCappedSnapshot reports whether the reason for NoSnapshot is that the collection is capped.
func NoCappedSnapshot(err error) bool {
	return Of(err) == SnapshotUnavailable && strings.Contains(err.Error(), "capped collections")
}
