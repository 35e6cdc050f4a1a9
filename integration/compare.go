package integration

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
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

// expectedChanges returns what should have taken effect under a copy that had ended by end, for comparison
// with got. The stream chooses when the copy reaches a document, so that time is taken from got, and
// the rest follows from it. A document that was copied must get that copy and each later change.
// Any other must have been absent when the copy passed, and must get each change from then on.
func expectedChanges(existing []document, source, got []change, copies func(document) bool, end checkpoint.Time) ([]change, error) {
	// cut is the time up to which a document's changes were left to the copy.
	cut := map[document]checkpoint.Time{}
	firstGiven := map[document]checkpoint.Time{}
	var copied []change
	for _, c := range got {
		if _, seen := cut[c.document]; c.op == pipeline.OpCopy && seen {
			return nil, fmt.Errorf("doubled: %s took effect, though the document had been copied", c)
		} else if c.op == pipeline.OpCopy && copies(c.document) {
			cut[c.document], copied = c.at, append(copied, c)
		} else {
			firstGiven[c.document] = min(c.at, cmp.Or(firstGiven[c.document], c.at))
		}
	}

	// present is a count and not a flag, because a document that moves may arrive before it leaves.
	present := map[document]int{}
	for _, d := range existing {
		present[d] = 1
	}
	absentFrom := map[document]checkpoint.Time{}
	for _, c := range source {
		limit, wasCopied := cut[c.document]
		if !wasCopied {
			limit = min(end, cmp.Or(firstGiven[c.document], end+1)-1)
		}
		if c.at > limit || !copies(c.document) {
			continue
		}
		switch c.op {
		case pipeline.OpInsert:
			present[c.document]++
		case pipeline.OpDelete:
			present[c.document]--
			if present[c.document] == 0 {
				absentFrom[c.document] = c.at
			}
		}
	}
	for _, c := range copied {
		if present[c.document] == 0 {
			return nil, fmt.Errorf("invented: %s took effect, but there was no such document then", c)
		}
	}
	for _, d := range existing {
		if cut[d] == 0 && absentFrom[d] == 0 {
			return nil, fmt.Errorf("lost: the copy of %s never took effect", d)
		}
	}

	want := slices.DeleteFunc(slices.Clone(source), func(c change) bool { return c.at <= cmp.Or(cut[c.document], absentFrom[c.document]) })
	want = append(want, copied...) // after the changes of their time
	slices.SortStableFunc(want, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	return want, nil
}

// endCollection gets the one write that tells a reader it has seen all of the workload's.
const endCollection = "tidemark_end"

// clusterTime returns a time that is at or after every write that db's client has made, and before
// every write that it will make.
func clusterTime(ctx context.Context, db *mongo.Database) (checkpoint.Time, error) {
	reply, err := db.RunCommand(ctx, bson.M{"ping": 1}).Raw()
	if err != nil {
		return 0, fmt.Errorf("ask MongoDB for its time: %w", err)
	}
	seconds, increment, ok := reply.Lookup("$clusterTime", "clusterTime").TimestampOK()
	if !ok {
		return 0, fmt.Errorf("MongoDB gave no cluster time, so %s is not on a replica set or a cluster", db.Name())
	}
	return checkpoint.NewTime(seconds, increment), nil
}

// readStream returns the collections' changes from after start until now, and the time that it took
// for now. It is the independent check, so it shares no code with the source: it is the driver's own
// change stream, opened once the faults are over, and so also out of reach of FailGetMore.
func readStream(ctx context.Context, db *mongo.Database, collections []string, start checkpoint.Time) ([]change, checkpoint.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, faultLimit)
	defer cancel()
	if _, err := db.Collection(endCollection).InsertOne(ctx, bson.M{}); err != nil {
		return nil, 0, err
	}
	start++
	stream, err := db.Watch(ctx,
		[]bson.M{{"$match": bson.M{
			"ns.coll":       bson.M{"$in": append([]string{endCollection}, collections...)},
			"operationType": bson.M{"$in": []string{"insert", "update", "replace", "delete"}},
		}}},
		options.ChangeStream().SetStartAtOperationTime(&bson.Timestamp{T: start.Seconds(), I: start.Increment()}))
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = stream.Close(ctx) }() // a cursor that is not closed times out

	var changes []change
	for stream.Next(ctx) {
		event := stream.Current
		key, err := bsonjson.AppendKey(nil, event.Lookup("documentKey", "_id"))
		if err != nil {
			return nil, 0, err
		}
		document, _ := event.Lookup("fullDocument").DocumentOK()
		updated, _ := event.Lookup("updateDescription", "updatedFields").DocumentOK()
		c := newChange(event.Lookup("ns", "coll").StringValue(), string(key), pipeline.Op(event.Lookup("operationType").StringValue()),
			checkpoint.NewTime(event.Lookup("clusterTime").Timestamp()), document, updated)
		if c.collection == endCollection {
			return changes, c.at, nil
		}
		changes = append(changes, c)
	}
	if err := stream.Err(); err != nil {
		return nil, 0, err
	}
	return nil, 0, fmt.Errorf("the stream of %s ended early, as it does when the database is dropped", db.Name())
}
