// Package docs gives a program the runbooks of the manual, as tidemark explain prints them. Its tests check the manual's
// examples, links and schema against the code.
package docs

import (
	_ "embed" // for runbooksPage
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
)

//go:embed runbooks.md
var runbooksPage string

// Runbook says what a cause means, and what to do about it.
type Runbook struct {
	Cause recovery.Cause
	// Group is the heading above the runbook, such as Halted. GroupText says what such a stream does.
	Group, GroupText string
	// Text is in Markdown. Its links lead to other pages of the manual.
	Text string
}

// Runbooks returns the runbook of every cause, in the manual's order.
func Runbooks() (all []Runbook) {
	page := strings.ReplaceAll(runbooksPage, "\r\n", "\n")
	for _, group := range strings.Split(page, "\n## ")[1:] {
		sections := strings.Split(group, "\n### ")
		groupName, groupText := cutHeading(sections[0])
		for _, section := range sections[1:] {
			cause, text := cutHeading(section)
			all = append(all, Runbook{Cause: recovery.Cause(cause), Group: groupName, GroupText: groupText, Text: text})
		}
	}
	return all
}

func cutHeading(section string) (heading, text string) {
	heading, text, _ = strings.Cut(section, "\n")
	return heading, strings.TrimSpace(text)
}
