package format

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	databasePlaceholder   = "database"
	collectionPlaceholder = "collection"
	opPlaceholder         = "op"
)

var placeholderSyntax = regexp.MustCompile(`\{\w+\}`)

// template is text with placeholders such as {collection}. Any other brace is itself.
type template []templatePart

// templatePart has one of its two fields.
type templatePart struct{ literal, placeholder string }

// parseTemplate rejects a placeholder that is not one of those allowed.
func parseTemplate(text string, allowed []string) (t template, _ error) {
	end := 0
	for _, at := range placeholderSyntax.FindAllStringIndex(text, -1) {
		name := text[at[0]+1 : at[1]-1]
		if !slices.Contains(allowed, name) {
			return nil, fmt.Errorf("has the placeholder {%s}; expected one of {%s}", name, strings.Join(allowed, "}, {"))
		}
		t = append(t, templatePart{literal: text[end:at[0]]}, templatePart{placeholder: name})
		end = at[1]
	}
	return append(t, templatePart{literal: text[end:]}), nil
}

func (t template) has(placeholder string) bool {
	return placeholder != "" && slices.Contains(t, templatePart{placeholder: placeholder})
}

func (t template) expand(valueOf func(placeholder string) string) string {
	var text strings.Builder
	for _, part := range t {
		text.WriteString(part.literal)
		if part.placeholder != "" {
			text.WriteString(valueOf(part.placeholder))
		}
	}
	return text.String()
}

// groupNames returns the numbers and the names of a pattern's groups.
func groupNames(pattern *regexp.Regexp) (names []string) {
	for i, name := range pattern.SubexpNames()[1:] {
		names = append(names, strconv.Itoa(i+1))
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// group returns what the group with that number or name has matched. The pattern must have the group, and match the text.
func group(pattern *regexp.Regexp, text, name string) string {
	number, err := strconv.Atoi(name)
	if err != nil {
		number = pattern.SubexpIndex(name)
	}
	return pattern.FindStringSubmatch(text)[number]
}

// placeholders returns the placeholders that have a value for each of the route's collections.
func (r *rule) placeholders() []string {
	var groups []string
	if len(r.Collections) == 0 {
		groups = groupNames(r.Patterns[0])
	}
	for _, pattern := range r.Patterns {
		groups = slices.DeleteFunc(groups, func(name string) bool { return !slices.Contains(groupNames(pattern), name) })
	}
	return append([]string{databasePlaceholder, collectionPlaceholder}, groups...)
}

// expand fills in a template for one of the route's collections. The op is empty for a topic, and set for a header.
func (r *rule) expand(t template, c Collection, op pipeline.Op) string {
	return t.expand(func(placeholder string) string {
		value := r.valueOf(placeholder, c, op)
		if r.replacesIllegal && op == "" {
			return legalTopic(value)
		}
		return value
	})
}

func (r *rule) valueOf(placeholder string, c Collection, op pipeline.Op) string {
	switch {
	case placeholder == databasePlaceholder:
		return c.Database
	case placeholder == collectionPlaceholder:
		return c.Collection
	case placeholder == opPlaceholder && op != "":
		return string(op)
	}
	return group(r.patternOf(c.Match), c.Match, placeholder)
}
