//go:build soak

package postgres_test

import "testing"

func TestSoakNestedRowsWaitInATemporaryTable(t *testing.T) {
	runCases(t, map[string]func(*harness){"more than memory holds": func(r *harness) { r.makeNestedRowsWait(5 << 20) }})
}
