// Package limits holds the limits that more than one package enforces.
package limits

import "time"

const (
	// MaxLanes is the most lanes that a stream may have. Each has a row in the ledger and commits on its own.
	MaxLanes = 64
	// MaxCursors is the most cursors that may read one stream's backlog. They share a fixed amount of memory.
	MaxCursors = 16
	// MinLease is the shortest lease. Below it, a pause of the garbage collector or the network would depose a holder.
	MinLease = time.Second
	// MaxGaps is how many of a stream's latest gaps a ledger returns.
	MaxGaps = 20
	// MaxReasonBytes is how much of the reason for parking an event is stored.
	MaxReasonBytes = 2000
	// PostgresConnectTimeout bounds a connect and a ping, unless the URL does. By default pgx waits much longer, both for
	// a host that drops packets and on an idle connection that has died.
	PostgresConnectTimeout = 5 * time.Second
)
