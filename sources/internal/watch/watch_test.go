package watch

import (
	"regexp"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestPatternsMayDifferInTheirKeyIfTheyCannotOverlap(t *testing.T) {
	byKey := pipeline.Need{Pattern: regexp.MustCompile(`^t_(\w+)\.orders$`), DocumentKey: true}
	for other, overlaps := range map[string]bool{
		`^t_(\w+)\.users$`:            false,
		`^u_(\w+)\.orders$`:           false,
		`^t_a\.(\w+)s$`:               true,
		`^t_(\w+)\.o`:                 true,
		`^T_(\w+)\.(?i)USERS$|orders`: true,
		`(?i)^T_(\w+)\.ORDERS$`:       true,
	} {
		if err := CheckNeeds([]pipeline.Need{byKey, {Pattern: regexp.MustCompile(other)}}); (err != nil) != overlaps {
			t.Errorf("%s: got the error %v", other, err)
		}
	}
}
