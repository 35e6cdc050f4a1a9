package postgres

import "testing"

// LimitWaiting lowers the number of changes that may wait, until the test ends. The test must not be parallel.
func LimitWaiting(t *testing.T, limit int) {
	before := maxWaiting
	maxWaiting = limit
	t.Cleanup(func() { maxWaiting = before })
}
