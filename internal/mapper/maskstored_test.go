package mapper

import (
	"strings"
	"testing"
)

func TestAMaskIsFoundInTheColumnsThatMayHoldIt(t *testing.T) {
	parse := func(text string) StoredPath {
		path := StoredPath(strings.Fields(text))
		for i := range path {
			path[i] = strings.Trim(path[i], "*")
		}
		return path
	}
	const outside = "outside"
	for _, tt := range []struct{ mask, column, inside string }{
		{"email", "email", ""}, {"email", "name", outside}, {"email", "", "email"}, {"email", "email domain", ""},
		{"a b c", "a", "b c"}, {"a b c", "a c", outside}, {"a 0 b", "", "a"}, {"a 0 b", "a b", ""}, {"a b", "a 0 b", ""},
		{"a b", "a 0", "b"}, {"a 0 b", "a 0", "b"}, {"a 0 b", "a c", outside}, {"a * b", "a", ""}, {"a * b", "a k", "b"},
		{"a * b", "a k c", outside}, {"a k b", "a * b", ""}, {"a * b", "a 7 b", ""}, {"a 7 b", "a * b", ""},
	} {
		inside, within := parse(tt.mask).Within(parse(tt.column))
		got := strings.Join(inside, " ")
		if !within {
			got = outside
		}
		if got != tt.inside {
			t.Errorf("the mask %q in the column %q: got %q, want %q", tt.mask, tt.column, got, tt.inside)
		}
	}
}
