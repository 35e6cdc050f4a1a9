package fromconnector

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// setting is a value with the key under which it was found. Its value is empty if it is not set.
type setting struct{ key, value string }

const (
	reasonPlaceholder = "has a placeholder, which init does not resolve; put the value in a copy of the file, and run init on that"
	reasonUnknown     = "is not known to init, so it may change the records"
)

// hasPlaceholder finds both those of Connect's config providers, such as ${file:PATH:KEY}, and those of a template.
func hasPlaceholder(value string) bool {
	return strings.Contains(value, "${") || templatePlaceholder.MatchString(value)
}

var templatePlaceholder = regexp.MustCompile(`\{\{[^{}"]*\}\}|^\$[A-Z][A-Z_0-9]+`)

// raw returns the first of a setting's names that is set, whatever its value holds. The others are older names.
func (c *conversion) raw(keys ...string) (found setting) {
	found.key = keys[0]
	for _, key := range keys {
		c.read[key] = true
		if found.value == "" && c.settings[key] != "" {
			found = setting{key, c.settings[key]}
		}
	}
	return found
}

// get is like raw, but it leaves a setting whose value cannot be known, and returns it as not set.
func (c *conversion) get(keys ...string) setting {
	s := c.raw(keys...)
	switch {
	case hasPlaceholder(s.value):
		c.leave(reasonPlaceholder, s.key)
	case strings.ContainsRune(s.value, utf8.RuneError):
		c.leave("has a character that could not be decoded; write it as it is, in a file in UTF-8", s.key)
	default:
		return s
	}
	return setting{key: s.key}
}

// textOr returns a setting whose empty value differs from its default.
func (c *conversion) textOr(key, fallback string) string {
	value := c.get(key).value
	if given, isSet := c.settings[key]; isSet && given == value {
		return value
	}
	return fallback
}

// choice returns one of the lower-case words, of which the first is the default. It leaves any other value.
func (c *conversion) choice(key string, words ...string) string {
	value := strings.ToLower(c.get(key).value)
	if slices.Contains(words, value) {
		return value
	}
	if value != "" {
		c.leave("has a value that cannot be carried over; init knows "+strings.Join(words, ", "), key)
	}
	return words[0]
}

func (c *conversion) isTrue(key string) bool  { return c.choice(key, "false", "true") == "true" }
func (c *conversion) isFalse(key string) bool { return c.choice(key, "true", "false") == "false" }

// leaveUnless leaves a setting unless it is not set, or has one of the values with which it changes nothing.
func (c *conversion) leaveUnless(key, reason string, harmless ...string) {
	value := c.raw(key).value
	if value != "" && !slices.ContainsFunc(harmless, func(other string) bool { return strings.EqualFold(value, other) }) {
		c.leave(reason, key)
	}
}

// keysUnder returns the keys with a prefix, in order.
func (c *conversion) keysUnder(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.settings)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// list splits a value at its commas.
func (s setting) list() (items []string) {
	for item := range strings.SplitSeq(s.value, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
