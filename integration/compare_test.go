package integration

import (
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// changesOf reads "a1 b2" as updates of the documents a and b, in the seconds 1 and 2.
func changesOf(script string) []change {
	var changes []change
	for word := range strings.FieldsSeq(script) {
		changes = append(changes, newChange("c", word[:1], pipeline.OpUpdate, checkpoint.NewTime(uint32(word[1]-'0'), 0), nil, nil))
	}
	return changes
}

func TestComparisonNamesTheFirstWrongChange(t *testing.T) {
	const source = "a1 b2 a3 a3 b4"
	for _, c := range []struct{ got, inTotal, perDocument string }{
		{source, "", ""},
		{"b2 b4 a1 a3 a3", "out of order: the update of c a at 1.0 (change 1 of 5) took effect after the update of c b at 4.0", ""},
		{"a1 b4 a3 a3 b2", "out of order: the update of c b at 2.0", "out of order: the update of c b at 2.0"},
		{"", "lost: the update of c a at 1.0", "lost: the update of c a at 1.0"},
		{"a1 b2 a3 b4", "lost: the update of c a at 3.0 (change 4 of 5)", "(change 4 of 5) never"},
		{"a1 b2 a3 a3 a3 b4", "doubled: the update of c a at 3.0", "doubled: the update of c a at 3.0"},
		{"a1 a3 a3 b4 b4", "lost: the update of c b at 2.0", "lost: the update of c b at 2.0"},
		{"a1 b2 a3 a3 a1", "doubled: the update of c a at 1.0", "doubled: the update of c a at 1.0"},
		{source + " z5", "invented: the update of c z at 5.0", "invented: the update of c z at 5.0"},
	} {
		t.Run(c.got, func(t *testing.T) {
			for total, want := range map[bool]string{true: c.inTotal, false: c.perDocument} {
				if err := compareChanges(changesOf(source), changesOf(c.got), total); want == "" {
					noError(t, err)
				} else {
					wantErrorText(t, err, want)
				}
			}
		})
	}
}
