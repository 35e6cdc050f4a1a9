package write

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// batch is a run of changes that has the same outcome in one statement as in one statement for each change.
type batch struct {
	changes []*Change
	// places says where each document is in changes.
	places map[document]int
	// writes says that one of the changes leaves rows, and mayCascade that one may cascade.
	writes, mayCascade bool
}

// nextBatch returns the longest batch at the start of the changes, and the rest. A document is in a batch only once:
// its last change takes the place of its first.
func (o *orderedWriter) nextBatch(changes []*Change) (taken, rest []*Change) {
	if first := changes[0]; first.event.Walk == nil && o.writerOf(first.mirror).Layout.OneByOne {
		return changes[:1], changes[1:]
	}
	b := batch{places: map[document]int{}}
	for len(changes) > 0 && o.extend(&b, changes[0]) {
		changes = changes[1:]
	}
	return b.changes, changes
}

// extend adds a change to the batch, and reports false if that could alter the outcome.
func (o *orderedWriter) extend(b *batch, c *Change) bool {
	l, cascades := o.writerOf(c.mirror).Layout, c.gone && o.mayCascade(c)
	if len(b.changes) > 0 {
		first := b.changes[0]
		triggers := l.Triggers || o.writerOf(first.mirror).Layout.Triggers
		switch {
		case l.OneByOne && c.event.Walk == nil:
			return false
		case triggers && (c.mirror != first.mirror || c.gone != first.gone):
			return false
		case (cascades && b.writes) || (b.mayCascade && !c.gone):
			return false // the check for referring rows sees only those that were there before the statement
		}
	}
	at, repeated := b.places[c.document()]
	switch {
	case !repeated:
		b.places[c.document()] = len(b.changes)
		b.changes = append(b.changes, c)
	case canFold(l, b.changes[at], c):
		b.changes[at] = c
	default:
		return false
	}
	b.writes, b.mayCascade = b.writes || !c.gone, b.mayCascade || cascades
	return true
}

// canFold reports whether writing only the later of two changes to a document has the same outcome as writing both.
func canFold(l *table.Layout, earlier, later *Change) bool {
	switch {
	case l.Triggers, later.gone && l.Mirror.KeepsPast():
		return false
	case later.gone:
		return true
	case earlier.gone: // the delete must clear the user's own columns, and reach the rows that refer to it
		return false
	}
	// An array that shrinks and grows again deletes a child's rows in the same way.
	return !l.UpdatesChildren || (earlier.saved == nil && bytes.Equal(table.StateAfter(earlier.event), table.StateAfter(later.event)))
}

// sendInBatches writes all the changes in order, or fails. The failure may not show until the session next waits.
func (o *orderedWriter) sendInBatches(ctx context.Context, changes []*Change) error {
	for len(changes) > 0 {
		var taken []*Change
		taken, changes = o.nextBatch(changes)
		copied, err := o.copyBatch(ctx, taken)
		for err == nil && !copied && len(taken) > 0 {
			taken, err = o.sendBuffer(ctx, taken, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyBatch writes a batch with COPY if it has enough new documents of one mirror, and reports whether it has done so.
func (o *orderedWriter) copyBatch(ctx context.Context, changes []*Change) (bool, error) {
	other := func(c *Change) bool {
		return c.mirror != changes[0].mirror || c.saved != nil || c.marked || (c.gone && o.mayCascade(c))
	}
	if len(changes) < minCopyRows || slices.ContainsFunc(changes, other) {
		return false, nil
	}
	w, events := o.writerOf(changes[0].mirror), make([]*pipeline.Event, len(changes))
	for i, c := range changes {
		events[i], c.substituted = c.event, mapper.Substitutions{}
	}
	return w.tryCopy(ctx, events)
}

// mirrorRows holds the rows that one statement writes to one mirror, and their ids.
type mirrorRows struct {
	writer *Writer
	buf    *Buffer
	ids    table.IDs
}

var errTooLargeTogether = pipeline.Permanent(errors.New("the rows that depend on each other are too large for one statement"))

// sendBuffer writes as many of a batch's changes as fill a buffer, or all of them if together is set. It returns the others.
func (o *orderedWriter) sendBuffer(ctx context.Context, changes []*Change, together bool) ([]*Change, error) {
	var all []mirrorRows
	for size, count := 0, 0; len(changes) > 0 && (together || (size < wire.MaxParamBytes && o.session.HasRoom(count))); changes = changes[1:] {
		if size > 2*maxTogetherBytes { // the documents' sizes gave too low an estimate
			return nil, errTooLargeTogether
		}
		c := changes[0]
		at := slices.IndexFunc(all, func(rows mirrorRows) bool { return rows.writer.mirror == c.mirror })
		if at < 0 {
			at, all = len(all), append(all, mirrorRows{o.writerOf(c.mirror), o.call.NewBuffer(c.mirror), c.mirror.NewIDs()})
			defer all[at].buf.Free()
		}
		rows := all[at]
		sizeBefore, countBefore := rows.buf.size(), rows.buf.Count()
		hasID, err := o.encodeChange(ctx, rows.buf, c)
		if err != nil {
			return nil, err
		}
		if hasID {
			rows.writer.planChildren(rows.buf, c.event)
			rows.ids.Add(rows.buf.ID)
		}
		size, count = size+rows.buf.size()-sizeBefore, count+rows.buf.Count()-countBefore
	}
	if err := o.checkCascades(ctx, all); err != nil {
		return nil, err
	}
	inOne := together || len(all) > 1 || (all[0].buf.gone.Len() > 0 && all[0].buf.Count() > all[0].buf.gone.Len())
	// Deletes come first, so that a unique value is free before another row takes it. Children are deleted before
	// their parents, and written after them.
	var deletes, writes []wire.Statement
	for _, rows := range all {
		clearing, err := rows.writer.clearChildren(ctx, rows.buf, inOne)
		if err != nil {
			return nil, err
		}
		deletes = slices.Concat(deletes, rows.writer.marks(rows.buf), clearing)
		parent := rows.writer.Layout.Tables[0]
		if rows.buf.gone.Len() > 0 {
			deletes = append(deletes, wire.SQL(parent.Delete, rows.buf.gone.Param()))
		}
		if rows.buf.Rows[0].Count > 0 {
			writes = append(writes, wire.SQL(parent.Upsert, parent.Relation.Params(rows.buf.Rows[0])...))
		}
		writes = append(writes, rows.writer.writeChildren(rows.buf, inOne)...)
	}
	statements := slices.Concat(deletes, writes)
	if len(statements) > 1 && inOne {
		statements = []wire.Statement{combine(statements)}
	}
	return changes, o.session.Send(ctx, false, all[0].writer.mirror.WriteError, statements...)
}

// combinedToken matches what combine must change: a parameter, and the names and the end of a statement's own steps. It
// also matches a quoted name or string, which may contain something like those.
var combinedToken = regexp.MustCompile(`"[^"]*"|'[^']*'|\$\d+|` + table.StepPrefix + "|" + regexp.QuoteMeta(table.EndOfSteps))

// combine makes one statement that runs the given ones in order.
func combine(statements []wire.Statement) wire.Statement {
	var steps, outputs []string
	var params []wire.Param
	for i, st := range statements {
		name := "tidemark_step_" + strconv.Itoa(i)
		opening := name + " as ("
		step := combinedToken.ReplaceAllStringFunc(st.SQL, func(token string) string {
			switch {
			case token == table.StepPrefix:
				return name + "_"
			case token == table.EndOfSteps: // the statement's own steps come before it in the list
				opening = ""
				return ", " + name + " as ("
			case token[0] == '$':
				return "$" + strconv.Itoa(len(params)+int(wire.Int([]byte(token[1:]))))
			}
			return token
		})
		steps, outputs = append(steps, opening+strings.TrimPrefix(step, "with ")+" returning 1)"), append(outputs, "table "+name)
		params = append(params, st.Params...)
	}
	// Postgres runs a step when its output is read, and reads the parts of a UNION ALL one after another.
	return wire.SQL(fmt.Sprintf("with %s select count(*) from (%s) steps", strings.Join(steps, ",\n"), strings.Join(outputs, " union all ")), params...)
}
