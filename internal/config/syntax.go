package config

import (
	"bytes"
	"regexp"
	"sort"
	"strconv"
	"strings"
)

// maxSearchSize is the size of the largest file that is parsed repeatedly to find the line of a syntax error.
const maxSearchSize = 128 << 10

var syntaxPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// pastedSpace matches a no-break space where YAML needs a real one: before a key, or after it.
var pastedSpace = regexp.MustCompile(`(?m)^ *([\w.]+: *)?\x{A0}`)

// bareStar matches a * that stands alone, as a key or as an item.
var bareStar = regexp.MustCompile(`(^|[\s\[{,])\*([\s:,\]]|$)`)

// explainSyntax finds the line of an error from the YAML library, and rewords it. The library's errors have no types,
// so their text is matched. Apart from an anchor's name, that text never quotes the file.
func explainSyntax(data []byte, err error) (line int, explanation error) {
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
		return line, mistake("the line is indented with a tab", "spaces")
	case bytes.HasPrefix(text, []byte("```")):
		return line, mistake("the line is a Markdown fence", "only the YAML between the fences")
	case len(text) > 0 && pastedSpace.Match(data):
		line = 1 + bytes.Count(data[:pastedSpace.FindIndex(data)[1]], []byte("\n"))
		return line, mistake("the line has a no-break space, which can come from copying a web page", "ordinary spaces")
	case strings.HasPrefix(message, "unknown anchor"):
		return line, mistake("the alias refers to an unknown anchor", "an earlier &anchor, or quotes around a value that starts with *")
	case bareStar.Match(text):
		return line, mistake("YAML reads a * without quotes as an alias", `"*"`)
	case strings.Contains(message, "UTF-8") || strings.Contains(message, "control characters"):
		return line, mistake("the line contains a control character or invalid UTF-8", "text in UTF-8, or UTF-16 with a byte order mark")
	case strings.HasPrefix(message, "did not find expected ','") && bytes.Contains(text, []byte("${")):
		return line, mistake("invalid YAML: "+message, "quotes around a ${VAR} inside { } or [ ]")
	case strings.HasPrefix(message, "did not find expected ','") && bytes.Contains(text, []byte("[]")):
		return line, mistake("invalid YAML: "+message, `quotes around a type such as "text[]" inside { }`)
	default:
		return line, mistake("invalid YAML: "+message, "keys that line up, closed quotes and brackets, and quotes around values with special characters")
	}
}

// firstFailingLine finds the shortest prefix of data that fails with the same error as the whole, and returns its last
// line. The library's own line number is often that of the enclosing block, one too low, or missing.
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
