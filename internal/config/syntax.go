package config

import (
	"bytes"
	"regexp"
	"sort"
	"strconv"
	"strings"
)

// maxSearchSize is the largest file that is parsed again and again to find the
// line of a syntax error.
const maxSearchSize = 128 << 10

var syntaxPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// pastedSpace matches a no-break space where YAML needs a real one: before a key, or after it.
var pastedSpace = regexp.MustCompile(`(?m)^ *([\w.]+: *)?\x{A0}`)

// bareStar matches a * that stands alone, as a key or as an item.
var bareStar = regexp.MustCompile(`(^|[\s\[{,])\*([\s:,\]]|$)`)

// explainSyntax places and rewords an error from the YAML library, which has
// only its text to go by. That text is fixed, except for an anchor's name.
func explainSyntax(data []byte, err error) (line int, found *flaw) {
	message, line := err.Error(), 1
	if match := syntaxPrefix.FindStringSubmatch(message); match != nil {
		message = message[len(match[0]):]
		if n, err := strconv.Atoi(match[1]); err == nil {
			line = n
		}
	}
	var text []byte
	if len(data) <= maxSearchSize {
		line, text = firstFailingLine(data, err)
	}

	indent := text[:len(text)-len(bytes.TrimLeft(text, " \t"))]
	switch {
	case bytes.ContainsRune(indent, '\t'):
		return line, &flaw{"the line is indented with a tab", "spaces"}
	case bytes.HasPrefix(text, []byte("```")):
		return line, &flaw{"the line is a Markdown fence", "only the YAML between the fences"}
	case len(text) > 0 && pastedSpace.Match(data):
		line = 1 + bytes.Count(data[:pastedSpace.FindIndex(data)[1]], []byte("\n"))
		return line, &flaw{"the line has a no-break space, as text from a web page may", "ordinary spaces"}
	case strings.HasPrefix(message, "unknown anchor"):
		return line, &flaw{"an alias names no anchor", "an earlier &anchor, or quotes around a value that starts with *"}
	case bareStar.Match(text):
		return line, &flaw{"YAML reads a * without quotes as an alias", `"*"`}
	case strings.Contains(message, "UTF-8") || strings.Contains(message, "control characters"):
		return line, &flaw{"the line holds a control character or invalid UTF-8", "text in UTF-8, or UTF-16 with a byte order mark"}
	case strings.HasPrefix(message, "did not find expected ','") && bytes.Contains(text, []byte("${")):
		return line, &flaw{"invalid YAML: " + message, "quotes around a ${VAR} that stands inside { } or [ ]"}
	case strings.HasPrefix(message, "did not find expected ','") && bytes.Contains(text, []byte("[]")):
		return line, &flaw{"invalid YAML: " + message, `quotes around a type such as "text[]" that stands inside { }`}
	default:
		return line, &flaw{"invalid YAML: " + message, "keys that line up, closed quotes and brackets, and quotes around values with special characters"}
	}
}

// firstFailingLine finds the shortest run of lines that fails as all of data
// does. The library's own number is often that of the enclosing block, one too
// low, or missing.
func firstFailingLine(data []byte, failure error) (line int, text []byte) {
	ends := []int{0}
	for l := range bytes.Lines(data) {
		ends = append(ends, ends[len(ends)-1]+len(l))
	}
	want := syntaxPrefix.ReplaceAllString(failure.Error(), "")
	line = 1 + sort.Search(len(ends)-2, func(i int) bool {
		_, err := parseYAML(data[:ends[i+1]])
		return err != nil && syntaxPrefix.ReplaceAllString(err.Error(), "") == want
	})
	return line, data[ends[line-1]:ends[line]]
}
