package postgres

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxUnsent is how many statements of consecutive batches go to the server in one write.
const maxUnsent = 256

// batch is a run of changes that has the same outcome in one statement as in one statement each.
type batch struct {
	changes []*change
	// places says where each document is in changes.
	places map[document]int
	// writes says that it has a change that leaves rows, and cascades that it has one that may cascade.
	writes, cascades bool
}

// nextBatch returns the longest batch at the start of the changes, and the rest. A document is in it once: its
// last change has the place of its first.
func (o *orderedWriter) nextBatch(changes []*change) (taken, rest []*change) {
	if first := changes[0]; first.event.Walk == nil && o.writerOf(first.mirror()).layout.oneByOne {
		return changes[:1], changes[1:]
	}
	b := batch{places: map[document]int{}}
	for len(changes) > 0 && o.extend(&b, changes[0]) {
		changes = changes[1:]
	}
	return b.changes, changes
}

// extend adds a change to the batch, and reports false if that could alter the outcome.
func (o *orderedWriter) extend(b *batch, c *change) bool {
	l, cascades := o.writerOf(c.mirror()).layout, c.gone && o.mayCascade(c)
	if len(b.changes) > 0 {
		first := b.changes[0]
		triggers := l.triggers || o.writerOf(first.mirror()).layout.triggers
		switch {
		case l.oneByOne && c.event.Walk == nil:
			return false
		case triggers && (c.route != first.route || c.gone != first.gone):
			return false
		case (cascades && b.writes) || (b.cascades && !c.gone):
			return false // the check for referring rows sees only those that were there before the statement
		}
	}
	at, repeated := b.places[c.document()]
	switch {
	case !repeated:
		b.places[c.document()] = len(b.changes)
		b.changes = append(b.changes, c)
	case l.folds(b.changes[at], c):
		b.changes[at] = c
	default:
		return false
	}
	b.writes, b.cascades = b.writes || !c.gone, b.cascades || cascades
	return true
}

// folds reports whether writing only the later of two changes to a document has the outcome of writing both.
func (l *layout) folds(earlier, later *change) bool {
	switch {
	case l.triggers:
		return false
	case later.gone:
		return true
	case earlier.gone: // the delete takes the user's own columns with it, and the rows that refer to it
		return false
	}
	// An array that shrinks and grows again does the same to a child's rows.
	return !l.keepsChildren || (earlier.saved == nil && bytes.Equal(stateAfter(earlier.event), stateAfter(later.event)))
}

// sendInBatches writes all the changes, in order, or fails, which may show only when the session next waits.
func (o *orderedWriter) sendInBatches(ctx context.Context, changes []*change) error {
	out := outbox{session: o.session}
	for len(changes) > 0 {
		var taken []*change
		taken, changes = o.nextBatch(changes)
		copied, err := o.copyBatch(ctx, &out, taken)
		for err == nil && !copied && len(taken) > 0 {
			taken, err = o.sendPiece(ctx, &out, taken, false)
		}
		if err != nil {
			return err
		}
	}
	return out.flush(ctx)
}

// sendTogether writes changes to distinct documents in one statement.
func (o *orderedWriter) sendTogether(ctx context.Context, changes []*change) error {
	out := outbox{session: o.session}
	if _, err := o.sendPiece(ctx, &out, changes, true); err != nil {
		return err
	}
	return out.flush(ctx)
}

// copyBatch writes a batch of one mirror's new documents with COPY, and reports whether it has.
func (o *orderedWriter) copyBatch(ctx context.Context, out *outbox, changes []*change) (bool, error) {
	other := func(c *change) bool {
		return c.route != changes[0].route || c.saved != nil || (c.gone && o.mayCascade(c))
	}
	if len(changes) < minCopyRows || slices.ContainsFunc(changes, other) {
		return false, nil
	}
	w, events := o.writerOf(changes[0].mirror()), make([]*pipeline.Event, len(changes))
	for i, c := range changes {
		events[i], c.replaced = c.event, 0
	}
	if !w.copies(events) {
		return false, nil
	}
	if err := out.flush(ctx); err != nil {
		return false, err
	}
	refusal, err := w.try(isTaken, func() error { return w.inPieces(ctx, events, w.copyPiece) })
	return refusal == nil, err
}

// encoded holds the rows that one statement writes to one mirror.
type encoded struct {
	*writer
	piece *piece
	ids   *array
}

// sendPiece writes as many of a batch's changes as make a piece, or all of them together, and returns the others.
func (o *orderedWriter) sendPiece(ctx context.Context, out *outbox, changes []*change, together bool) ([]*change, error) {
	var all []encoded
	defer func() {
		for _, rows := range all {
			rows.piece.free()
		}
	}()
	for size := 0; len(changes) > 0 && (together || size < pieceBytes); changes = changes[1:] {
		c := changes[0]
		at := slices.IndexFunc(all, func(rows encoded) bool { return rows.m == c.mirror() })
		if at < 0 {
			at, all = len(all), append(all, encoded{o.writerOf(c.mirror()), c.mirror().newPiece(), c.mirror().newIDs()})
		}
		rows := all[at]
		before := rows.piece.size()
		hasID, err := o.encodeChange(ctx, rows.piece, c)
		if err != nil {
			return nil, err
		}
		if hasID {
			rows.arrange(rows.piece, c.event)
			rows.ids.addField(rows.piece.id)
		}
		size += rows.piece.size() - before
	}
	if err := o.checkCascades(ctx, out, all); err != nil {
		return nil, err
	}
	// Deletes come first, so that a unique value is free before another row takes it. Children go before their
	// parents and come after them.
	var deletes, writes []statement
	for _, rows := range all {
		deletes = append(deletes, rows.clearChildren(rows.piece)...)
		parent := rows.layout.tables[0]
		if rows.piece.gone.length > 0 {
			deletes = append(deletes, sql(parent.remove, rows.piece.gone.param()))
		}
		if rows.piece.rows[0].Count > 0 {
			writes = append(writes, statement{parent.upsert, parent.params(rows.piece.rows[0])})
		}
		writes = append(writes, rows.writeChildren(rows.piece)...)
	}
	statements := slices.Concat(deletes, writes)
	if len(statements) > 1 && (together || len(all) > 1 || (all[0].piece.gone.length > 0 && len(writes) > 0)) {
		statements = []statement{combine(statements)}
	}
	return changes, out.add(ctx, all[0].m, statements)
}

// A parameter, or a quoted name or string in which something may look like one.
var parameterOrQuoted = regexp.MustCompile(`"[^"]*"|'[^']*'|\$\d+`)

// combine makes one statement that runs the given ones in order.
func combine(statements []statement) statement {
	var steps, outputs []string
	var params []param
	for i, st := range statements {
		renumbered := parameterOrQuoted.ReplaceAllStringFunc(st.sql, func(token string) string {
			if token[0] != '$' {
				return token
			}
			return "$" + strconv.Itoa(len(params)+int(integer([]byte(token[1:]))))
		})
		name := "tidemark_step_" + strconv.Itoa(i)
		steps, outputs = append(steps, fmt.Sprintf("%s as (%s returning 1)", name, renumbered)), append(outputs, "table "+name)
		params = append(params, st.params...)
	}
	// Postgres runs a step when its output is read, and reads the parts of a UNION ALL one after another.
	return statement{fmt.Sprintf("with %s select count(*) from (%s) steps", strings.Join(steps, ",\n"), strings.Join(outputs, " union all ")), params}
}

// outbox gathers one mirror's statements, so that many small ones are not a write to the socket each.
type outbox struct {
	session    *session
	mirror     *mirror
	statements []statement
	bytes      int
}

func (b *outbox) add(ctx context.Context, m *mirror, statements []statement) error {
	if m != b.mirror {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.mirror, b.statements = m, append(b.statements, statements...)
	for _, st := range statements {
		for _, p := range st.params {
			b.bytes += len(p.value)
		}
	}
	if len(b.statements) >= maxUnsent || b.bytes >= quickPieceBytes {
		return b.flush(ctx)
	}
	return nil
}

func (b *outbox) flush(ctx context.Context) error {
	statements := b.statements
	if len(statements) == 0 {
		return nil
	}
	b.statements, b.bytes = nil, 0
	return b.session.send(ctx, b.mirror.failed, statements...)
}
