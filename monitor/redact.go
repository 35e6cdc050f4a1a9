package monitor

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The monitor needs no password, so it serves nothing from a document. That includes MongoDB's resume tokens, which
// contain the _id and the shard key of their change, and positions, which are made from tokens.

var (
	// resumeToken matches a token alone, in its stored form, or inside a position. Its group is the cluster time.
	resumeToken = regexp.MustCompile(`(?:\b\d+:)?\b82([0-9A-F]{16})[0-9A-F]{8,}(?::\d+|\.[A-Za-z0-9+/]{16,}=*)?`)
	// longPosition matches a position that holds more than a time or an offset.
	longPosition = regexp.MustCompile(`\b\d+:[0-9A-F]{20,}:\d+\b`)
	// quotedCommand matches the end of MongoDB's error for a rejected command, which repeats the command with its values.
	quotedCommand = regexp.MustCompile(`(?s)(to execute command \{ \w+).*\}`)
)

// plainGaps are the causes of the gaps whose descriptions never quote a document.
var plainGaps = []recovery.Cause{
	"moved", recovery.Invalidated, recovery.HistoryLost, recovery.ShardRemoved, recovery.MappingChanged, recovery.DestinationChanged,
	recovery.Misconfigured, recovery.UnreadableLedger,
}

// redacted returns the status as it may be served. A partition's token is an offset, which is kept.
func redacted(s pipeline.Status, partition bool) pipeline.Status {
	if _, err := strconv.ParseInt(s.Mark.Token, 10, 64); err != nil || !partition {
		s.Mark.Token = "" // it is then shown as the beginning that all tokens of its time share
	}
	s.Brief, s.Warning = withoutTokens(s.Brief), withoutTokens(s.Warning)
	s.Runbook = s.Brief
	s.Gaps = slices.Clone(s.Gaps)
	for i := range s.Gaps {
		gap := &s.Gaps[i]
		if slices.Contains(plainGaps, recovery.Cause(gap.Cause)) {
			gap.Effect = withoutTokens(gap.Effect)
		} else {
			gap.Effect = "Its description may quote a document, so only `tidemark status` has it."
		}
	}
	return s
}

// withoutTokens replaces each token or position in a message by its cluster time.
func withoutTokens(text string) string {
	text = quotedCommand.ReplaceAllString(text, "$1 … }")
	text = resumeToken.ReplaceAllStringFunc(text, func(token string) string {
		at, _ := strconv.ParseUint(resumeToken.FindStringSubmatch(token)[1], 16, 64) // the pattern allows nothing else
		return checkpoint.Time(at).String()
	})
	return longPosition.ReplaceAllString(text, "(a position)")
}
