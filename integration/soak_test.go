//go:build soak

package integration

import "testing"

// Each of these faults lasts as long as tidemark waits for a reply.
func TestSoakFailoverThroughSilentConnections(t *testing.T) {
	ownServers(t)
	s := counting(countInTx)
	s.Lanes, s.Faults = 3, []Fault{SilenceMongoDB, SilencePostgres, SilenceMongoDB, SilencePostgres}
	wantFaults(t, s, s.Faults...)
}
