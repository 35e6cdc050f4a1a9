package namelist

import (
	"strings"
	"testing"
)

func TestJoinListsEachNameOnceAndCountsThosePastItsLimit(t *testing.T) {
	for letters, want := range map[string]string{
		"bab":                      "a, b",
		"zabcdefghijklmnopqrstuvv": "a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t and 3 more",
	} {
		if got := Join(strings.Split(letters, "")); got != want {
			t.Errorf("%s: got %q, want %q", letters, got, want)
		}
	}
}
