package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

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
		return false
	case *budget < 0:
		here.report(fmt.Errorf("%w once its aliases are expanded; expected fewer values or aliases", ErrTooLarge))
		return false
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, n.Tag):
		here.fail("YAML tags are not supported", "quotes around a value that starts with !")
		return false
	}
	for _, child := range n.Content {
		if !d.checkLimits(child, depth+1, budget) {
			return false
		}
	}
	return true
}
