package table

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A history is a mirror of its own, with one table whose key is a document's id and then its version. So it is created,
// altered, reserved and inspected like any other. Its rows are only ever appended, and a walk compares each document with its
// last version.

// NewHistory is NewMirror for the history of a Spec, whose table is the target historyOf.
func NewHistory(historyOf string, spec mapping.Spec) (*Mirror, error) {
	into := Name{spec.History.Schema, spec.History.Table}
	if spec.History.Schema == "" {
		into = into[1:]
	}
	m, err := newMirror(into, spec, mapper.CompileHistory)
	if m.Mapping.IsHistory() {
		m.HistoryOf, m.Relations[0].Keys = historyOf, m.Relations[0].IDColumns+1
	}
	return m, err
}

// VersionOf returns the event as a history lists it, or nil if it does not. A document that stops matching the filter is
// listed as deleted.
func (m *Mirror) VersionOf(e *pipeline.Event) *pipeline.Event {
	after := StateAfter(e)
	matches := after != nil && m.Mapping.Matches(after)
	switch {
	case e.Op == pipeline.OpMoved && (matches || after == nil): // the insert on its new shard is the version
		return nil
	case matches:
		return e
	case e.Op == pipeline.OpInsert, len(e.Before) > 0 && !m.Mapping.Matches(e.Before):
		return nil
	}
	deleted := *e
	deleted.Op, deleted.Document, deleted.Survivor = pipeline.OpDelete, nil, nil
	return &deleted
}

// ForParking returns an event from VersionOf with only the document that its version needs, and with that one masked.
func (m *Mirror) ForParking(e *pipeline.Event) *pipeline.Event {
	parked := &pipeline.Event{Op: e.Op, Match: e.Match, Namespace: e.Namespace, Key: e.Key, ID: e.ID, ClusterTime: e.ClusterTime, Time: e.Time}
	switch {
	case e.Op != pipeline.OpDelete:
		parked.Document = m.Mapping.MaskedDocument(e.Document)
	case len(e.Before) > 0:
		parked.Before = m.Mapping.MaskedDocument(e.Before)
	}
	return parked
}

const (
	versionColumn = `t."` + mapper.VersionColumn + `"`
	// isLiveVersion is the condition that the version t is not a delete.
	isLiveVersion = `t."` + mapper.OpColumn + `"::text <> ` + deleteOp
)

// lastVersion returns a query that selects a list from the last version t of the document that meets a condition.
func (t *Table) lastVersion(list, condition string) string {
	return fmt.Sprintf("select %s from %s t where %s order by %s desc limit 1", list, t.Name, condition, versionColumn)
}

// sameDocument returns the condition that the version t belongs to the document of the row r of Source.
func (t *Table) sameDocument() string {
	values, _, _ := t.Relation.Source()
	var conditions []string
	for i, name := range t.IDNames() {
		conditions = append(conditions, "t."+name+" = "+t.asStored(i, values[i]))
	}
	return strings.Join(conditions, " and ")
}

// sameState returns the condition that the version t is live and has the values of the row r of Source, except in some columns.
func (t *Table) sameState(except []string) string {
	values, _, _ := t.Relation.Source()
	conditions := []string{isLiveVersion}
	for i, c := range t.Relation.Columns {
		if i >= t.Relation.Keys && c.Meta == "" && !slices.Contains(except, c.Name) {
			conditions = append(conditions, sameValue(c, t.ComparedAs[i], values[i]))
		}
	}
	return strings.Join(conditions, " and ")
}

// addVersions gives a history its statements. In the rows that Append takes, the version only gives their order.
func (t *Table) addVersions() {
	r, columns := t.Relation, strings.Join(t.QuotedColumns, ", ")
	values, from, _ := r.Source()
	version, op := r.IDColumns, r.IDColumns+1

	isRepeated := fmt.Sprintf("case when r.c%d = %s then %s end", op, copyOp, t.sameState(nil))
	numbered := slices.Clone(values)
	numbered[version] = fmt.Sprintf("coalesce(l.version, 0) + row_number() over (partition by %s order by r.c%d)",
		strings.Join(values[:r.IDColumns], ", "), version)
	t.Append = fmt.Sprintf("insert into %s (%s) select %s from %s\nleft join lateral (%s) l (version, repeated) on true where l.repeated is not true",
		t.Name, columns, strings.Join(numbered, ", "), from, t.lastVersion(versionColumn+", "+isRepeated, t.sameDocument()))

	var marked []string
	for i, c := range r.Columns {
		marked = append(marked, cmp.Or(markedValue(c), "t."+t.QuotedColumns[i]))
	}
	marked[version] += " + 1"
	own := t.IDIs("t", "d.id")
	t.Mark = fmt.Sprintf("insert into %s (%s) select %s from %s, lateral (%s) t where %s",
		t.Name, columns, strings.Join(marked, ", "), givenMarks, t.lastVersion(columns, own), isLiveVersion)

	t.Differing = fmt.Sprintf("select %s::text, 0, l.live is true from %s\nleft join lateral (%s) l (live, same) on true where l.same is not true",
		r.SourceID(), from, t.lastVersion(isLiveVersion+", "+t.sameState(nil), t.sameDocument()))
	t.findByLiveness(t.lastVersion(isLiveVersion, own))
}

// FillLastVersions returns a statement that takes Relation.Params. It writes some columns of each document's last version,
// if that has the given values in all the others.
func (t *Table) FillLastVersions(columns []string) string {
	values, from, _ := t.Relation.Source()
	var sets []string
	for i, name := range t.Relation.ColumnNames {
		if slices.Contains(columns, name) {
			sets = append(sets, t.QuotedColumns[i]+" = "+values[i])
		}
	}
	return fmt.Sprintf("update %s t set %s from %s, lateral (%s) l (version, same) where l.same and %s and %s = l.version",
		t.Name, strings.Join(sets, ", "), from, t.lastVersion(versionColumn+", "+t.sameState(columns), t.sameDocument()), t.sameDocument(), versionColumn)
}
