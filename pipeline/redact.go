package pipeline

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file takes out of a message what a server has put there from a document.

// loginClasses are the SQLSTATE classes with which Postgres turns a connection away, before it has seen any row.
var loginClasses = []string{"08", "28", "3D"}

// postgresError is pgconn.PgError, which this package does not import.
type postgresError interface {
	error
	SQLState() string
}

// withoutPostgresMessage returns the fault with only the code of the Postgres error in it, if it has one. The code does
// not show that a message is harmless: a trigger can raise any code, and quote its row.
func withoutPostgresMessage(fault *recovery.Fault) *recovery.Fault {
	refusal, ok := errors.AsType[postgresError](fault.Err)
	if !ok || slices.ContainsFunc(loginClasses, func(class string) bool { return strings.HasPrefix(refusal.SQLState(), class) }) {
		return fault
	}
	doing, _, found := strings.Cut(fault.Err.Error(), refusal.Error())
	if !found {
		doing = ""
	}
	err := fmt.Errorf("%sSQLSTATE %s; Postgres's message may quote a row, so only the log and `tidemark status` have it", doing, refusal.SQLState())
	return &recovery.Fault{Cause: fault.Cause, Err: err, Remedy: fault.Remedy}
}

// longOrder matches the order of a position that holds more than a cluster time or an offset. Its group is the time.
var longOrder = regexp.MustCompile(`:([0-9A-F]{18})[0-9A-F]+:`)

// abridged returns a position for a message. The rest of a MongoDB position spells out its document's shard key,
// which may be a masked or excluded field.
func abridged(p checkpoint.Position) string {
	return longOrder.ReplaceAllString(p.String(), ":${1}…:")
}
