package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

const (
	maxFileSize = 1 << 20
	maxDepth    = 32 // the format needs about ten levels, and each merge adds one or two

	// maxExpandedSize limits a document's size once its aliases are expanded. Each node counts as its text plus
	// nodeOverhead, which bounds both the number of nodes and their length.
	maxExpandedSize = 4 * maxFileSize
	nodeOverhead    = 16
)

// ErrTooLarge is wrapped by the error for a file that exceeds a size limit.
var ErrTooLarge = errors.New("the file is too large")

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge"}

// readDocument returns the file's only YAML document, after checking that its size and depth are within the limits.
func (d *decoder) readDocument(data []byte) (field, bool) {
	if len(data) > maxFileSize {
		d.at(1).report(fmt.Errorf("%w; expected at most 1 MiB", ErrTooLarge))
		return field{}, false
	}
	data = textfile.Decode(data)
	documents, err := parseYAML(data)
	switch {
	case err != nil:
		line, explanation := explainSyntax(data, err)
		d.at(line).report(explanation)
	case len(documents) == 0:
		d.at(1).fail("the file is empty", "the keys name, source and sinks")
	case len(documents) > 1:
		d.at(documents[1].Line).fail("a second YAML document starts here", "only one")
	default:
		root := d.at(documents[0].Content[0].Line)
		root.node = documents[0].Content[0]
		if root.node.Kind != yaml.MappingNode {
			root.fail("the file "+describe(root.node), "the keys name, source and sinks")
			break
		}
		budget := maxExpandedSize
		return root, d.checkLimits(root.node, 0, &budget)
	}
	return field{}, false
}

// parseYAML returns the first two documents that are not empty. An empty one, such as a final "---" starts, is harmless
// because it cannot contain a setting that would be ignored.
func parseYAML(data []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); len(documents) < 2; {
		document := new(yaml.Node)
		switch err := stream.Decode(document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, err
		case len(document.Content) > 0 && !isNull(document.Content[0]):
			documents = append(documents, document)
		}
	}
	return documents, nil
}

// checkLimits bounds the work that decoding n can take, and subtracts n's size from budget. It follows aliases, so an
// alias that contains itself is stopped by maxDepth.
func (d *decoder) checkLimits(n *yaml.Node, depth int, budget *int) bool {
	here := d.at(n.Line)
	n = followAlias(n)
	*budget -= nodeOverhead + len(n.Value)
	switch {
	case depth > maxDepth:
		here.fail("the nesting is too deep, or an alias contains itself", fmt.Sprintf("at most %d levels", maxDepth))
	case *budget < 0:
		here.report(fmt.Errorf("%w once its aliases are expanded; expected fewer values or aliases", ErrTooLarge))
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, n.Tag):
		here.fail("YAML tags are not supported", "quotes around a value that starts with !")
	default:
		return !slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !d.checkLimits(child, depth+1, budget) })
	}
	return false
}

// maxSearchSize is the size of the largest file that is parsed repeatedly to find the line of a syntax error.
const maxSearchSize = 128 << 10

// syntaxPrefix matches the prefix of an error from the YAML library, or else the empty start of any text.
var syntaxPrefix = regexp.MustCompile(`^(?:yaml: (?:line (\d+): )?)?`)

// pastedSpace matches a no-break space where YAML needs a real one: before a key, or after it.
var pastedSpace = regexp.MustCompile(`(?m)^ *([\w.]+: *)?\x{A0}`)

// bareStar matches a * that stands alone, as a key or as an item.
var bareStar = regexp.MustCompile(`(^|[\s\[{,])\*([\s:,\]]|$)`)

// explainSyntax finds the line of an error from the YAML library, and rewords it. The library's errors have no types,
// so their text is matched. Apart from an anchor's name, that text never quotes the file.
func explainSyntax(data []byte, err error) (line int, explanation error) {
	match := syntaxPrefix.FindStringSubmatch(err.Error())
	message := err.Error()[len(match[0]):]
	line, _ = strconv.Atoi(cmp.Or(match[1], "1")) // the pattern allows only digits
	var text []byte
	if len(data) <= maxSearchSize {
		line, text = firstFailingLine(data, message)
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

// firstFailingLine finds the shortest prefix of data that fails with the same message as the whole, and returns its last
// line. The library's own line number is often that of the enclosing block, one too low, or missing.
func firstFailingLine(data []byte, message string) (line int, text []byte) {
	ends := []int{0}
	for l := range bytes.Lines(data) {
		ends = append(ends, ends[len(ends)-1]+len(l))
	}
	line = 1 + sort.Search(len(ends)-2, func(i int) bool {
		_, err := parseYAML(data[:ends[i+1]])
		return err != nil && syntaxPrefix.ReplaceAllString(err.Error(), "") == message
	})
	return line, data[ends[line-1]:ends[line]]
}
