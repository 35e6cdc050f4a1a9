//go:build soak

package postgres_test

import "testing"

func TestSoakANewMaskReachesEveryPageOfThePast(t *testing.T) {
	runCases(t, map[string]func(*harness){"more than a page": func(r *harness) { r.addMaskAfterDeletes(5100) }})
}
