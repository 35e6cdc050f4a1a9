package integration

import (
	"fmt"
	"hash/crc32"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// change is what the record and the change stream must agree on.
type change struct {
	document
	op pipeline.Op
	at checkpoint.Time
	// content tells apart one transaction's changes to one document, which share their time.
	content uint32
}

// document names a document. Its target is set only if the scenario has a copy.
type document struct{ target, collection, key string }

func (d document) String() string {
	if d.target == "" {
		return d.collection + " " + d.key
	}
	return fmt.Sprintf("%s %s for %s", d.collection, d.key, d.target)
}

func (d document) compare(other document) int { return strings.Compare(d.String(), other.String()) }

func newChange(collection, key string, op pipeline.Op, at checkpoint.Time, whole, updated bson.Raw) change {
	c := change{document: document{collection: collection, key: key}, op: op, at: at}
	switch op {
	case pipeline.OpUpdate: // its whole document depends on when it is looked up
		c.content = crc32.ChecksumIEEE(updated)
	case pipeline.OpMoved: // the server calls it a delete
		c.op = pipeline.OpDelete
	default:
		c.content = crc32.ChecksumIEEE(whole)
	}
	return c
}

func (c change) String() string {
	return fmt.Sprintf("the %s of %s at %s", c.op, c.document, c.at)
}

// compareChanges compares the changes that took effect with those that the source has, and names the first
// that is wrong, by the source's order. If total is false, only each document's changes have an order.
func compareChanges(want, got []change, total bool) error {
	var verdict error
	first := len(want) + 1
	found := func(index int, err error) {
		if index < first {
			first, verdict = index, err
		}
	}
	name := func(i int) string { return fmt.Sprintf("%s (change %d of %d)", want[i], i+1, len(want)) }

	places := map[change][]int{} // several if a transaction does the same thing twice
	for i, c := range want {
		places[c] = append(places[c], i)
	}
	times := map[change]int{}
	latest := map[document]int{}
	reached := 0
	for _, c := range got {
		own, n := places[c], times[c]
		times[c]++
		var group document
		if !total {
			group = c.document
		}
		switch {
		case len(own) == 0:
			found(reached, fmt.Errorf("invented: %s took effect, but is not in the change stream", c))
		case n >= len(own):
			found(own[0], fmt.Errorf("doubled: %s took effect again", name(own[0])))
		case own[n] < latest[group]:
			found(own[n], fmt.Errorf("out of order: %s took effect after %s", name(own[n]), name(latest[group])))
		default:
			latest[group], reached = own[n], max(reached, own[n]+1)
		}
	}
	for c, own := range places {
		if n := times[c]; n < len(own) {
			found(own[n], fmt.Errorf("lost: %s never took effect", name(own[n])))
		}
	}
	return verdict
}
