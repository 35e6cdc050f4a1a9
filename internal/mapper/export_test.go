package mapper

import "testing"

// LimitRows lowers the limit on one document's rows until the test ends. The test must not be parallel.
func LimitRows(t *testing.T, bytes int) {
	maxRowsBytes = bytes
	t.Cleanup(func() { maxRowsBytes = MaxRowsBytes })
}
