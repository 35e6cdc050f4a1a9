package ledger

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/origins"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A table with origins is reserved for its selection, which is the names and patterns of its collections. So a reservation
// does not change as those come and go. The stream of a partition also reserves the origin of its one collection.

// maxShownSelection bounds the text that describes a selection in messages.
const maxShownSelection = 200

// newOriginSource returns the source of a table with origins. partition is empty unless the stream is a partition's.
func newOriginSource(of pipeline.OriginSource, partition []pipeline.Namespace) tableSource {
	digest := sha256.Sum256([]byte(of.Selection))
	source := tableSource{Collection: of.Selection, Selection: fmt.Sprintf("%x", digest[:12])}
	switch {
	case len(partition) > 0:
		source.Database, source.Collection, source.Origin = partition[0].Database, partition[0].Collection, of.OriginOf(partition[0])
	case len(of.Selection) > maxShownSelection:
		source.Collection = strings.ToValidUTF8(of.Selection[:maxShownSelection], "") + "…"
	}
	return source
}

// mayShareTable reports whether two streams may fill one table from these sources. The partitions of one group may have
// different selections, as they do during a deploy.
func (t tableSource) mayShareTable(other tableSource, sameGroup bool) bool {
	switch {
	case t.Selection != other.Selection && !sameGroup:
		return false
	case t.Selection == "" || other.Selection == "":
		return t.mayEqual(other)
	}
	return !t.sharesOrigin(other) || t.mayEqual(other)
}

func (t tableSource) sharesOrigin(other tableSource) bool {
	return t.Origin != "" && t.Origin == other.Origin
}

// afterSweep returns what another partition of the group has reserved, once the request has removed the table's extra rows.
// It reports false if that partition has lost the table.
func (q *TableRequest) afterSweep(other reservation, table string) (source tableSource, kept bool) {
	source, agrees := other.Tables[table], q.wanted.agrees(other, table)
	originOf := q.originOf[table]
	if source.Origin == "" || originOf == nil {
		return source, agrees
	}
	selected := originOf(pipeline.Namespace{Database: source.Database, Collection: source.Collection}) == source.Origin
	source.Removed = source.Removed || !agrees || !selected
	return source, true
}

// checkNotRemoved returns a fault if a partition would continue from its checkpoint although its rows have been removed.
func (q *TableRequest) checkNotRemoved(own reservation, table string) error {
	source := own.Tables[table]
	if !source.Removed || q.sweeping[table] || q.asked.New {
		return nil
	}
	return &recovery.Fault{Cause: recovery.DestinationChanged,
		Err:    fmt.Errorf("a rebuild may have removed the rows of %s from the table %s, while that collection was not selected", source, table),
		Remedy: "Run `tidemark rebuild`. With --origin it reads only the topic of that origin again"}
}

// sharedOriginFault returns the fault for two partitions whose collections have the same origin.
func sharedOriginFault(table string, theirs, ours tableSource, cause recovery.Cause) error {
	fault := origins.SharedFault(table, ours.Origin, theirs.String(), ours.String())
	fault.Cause = cause
	fault.Remedy = fmt.Sprintf("Change from, so that it selects only one of them or the first group of its pattern tells them apart. "+
		"If %s is no longer selected or its topic is gone, run `tidemark rebuild`", theirs)
	return fault
}
