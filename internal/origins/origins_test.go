package origins

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// rulesOf takes names, and patterns between slashes.
func rulesOf(from string) *Rules {
	var names []string
	var patterns []*regexp.Regexp
	for entry := range strings.FieldsSeq(from) {
		if strings.HasPrefix(entry, "/") {
			patterns = append(patterns, regexp.MustCompile(strings.Trim(entry, "/")))
		} else {
			names = append(names, entry)
		}
	}
	return New(names, patterns)
}

func TestOriginOfACollection(t *testing.T) {
	for _, c := range []struct{ from, collection, want string }{
		{`/^t_(\w+)\.orders$/`, "t_acme.orders", "acme"},
		{`/^t_(\w+)\.(orders)$/`, "t_acme.orders", "acme"},
		{`/^t_(\w+)\.orders$/`, "t_acme.items", ""},
		{`/^orders_\d+$/`, "orders_7", "orders_7"},
		{`/^(eu_)?orders$/`, "orders", "orders"},
		{`/^t_(\w+)$/ t_a`, "t_a", "t_a"},
		{`/^t_(\w)/ /^(t)_/`, "t_a", "a"},
	} {
		rules := rulesOf(c.from)
		for range 2 { // the second answer is cached
			if got := rules.Of(c.collection); got != c.want {
				t.Errorf("%s gives %s the origin %q, want %q", c.from, c.collection, got, c.want)
			}
		}
	}
}

func TestRulesAreUniqueOnlyIfNoTwoNamesCanShareAnOrigin(t *testing.T) {
	for from, pair := range map[string][]string{
		`/^t_(\w+)/`:            {"t_a.x", "t_a.y"},
		`/t_(\w+)$/`:            {"x.t_a", "y.t_a"},
		`/(?i)^t_(\w+)$/`:       {"t_a", "T_a"},
		`/^t_(\w+).orders$/`:    {"t_a.orders", "t_a-orders"},
		`/^t_(\w*)$/`:           {"t_", "t_t_"},
		`/^(\w)_(\w)$/`:         {"a_x", "a_y"},
		`/^t_(\w)$/ a`:          {"t_a", "a"},
		`/^t_(\w)$/ /^u_(\w)$/`: {"t_a", "u_a"},
		`/(?m)^t_(\w+)$/`:       {"t_a", "x\nt_a"},
	} {
		rules := rulesOf(from)
		if _, err := rules.Owners("orders", pair); err == nil || rules.Unique() {
			t.Errorf("%s counts as unique (%t), or accepts %q (%v)", from, rules.Unique(), pair, err)
		}
	}
	for from, want := range map[string][]string{`/^t_(\w+)\.orders$/`: {"t_a.orders"}, `/^a$/ b`: {"a"}, `/^(\w+)$/`: {"a"}} {
		rules := rulesOf(from)
		if got := rules.Collections([]string{"a", "-"}); !rules.Unique() || !slices.Equal(got, want) {
			t.Errorf("%s: unique is %t, and the collections are %q, want %q", from, rules.Unique(), got, want)
		}
	}
}
