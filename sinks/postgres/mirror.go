package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Mirror returns a projector that keeps one row for each document of the collection: id text primary
// key, which is the change's Key, and doc jsonb, unless it is Mapped otherwise. The table is
// pgx.Identifier{"orders"} or pgx.Identifier{"shop", "orders"}, and the target is "orders" or "shop.orders".
//
// The table is created if it does not exist. One that does is used as it is, with its own indexes,
// triggers and other columns, if it has a unique key on id and the mapped columns can hold their values.
func Mirror(collection string, into pgx.Identifier, options ...ProjectorOption) Projector {
	return configure(Projector{need: pipeline.Need{Collection: collection, Documents: true}, mirrors: true, into: table(into)}, options)
}

// mirror is a mapping and the tables that it fills.
type mirror struct {
	target  string
	mapping *mapper.Mapping
	// relations holds the parent, and then its children.
	relations []relation
	layout    atomic.Pointer[layout]
	replaced  atomic.Int64
	wary      wariness
	// readByTrigger says that a trigger on another table has been seen to read one of its tables.
	readByTrigger atomic.Bool
}

// newMirror returns one even with an error, so that a sink can name its targets before it refuses to start.
func newMirror(into table, spec *mapping.Spec) (*mirror, error) {
	compiled, err := compileMapping(*cmp.Or(spec, &mapping.Spec{}))
	if err != nil {
		compiled, _ = compileMapping(mapping.Spec{})
	}
	m := &mirror{target: strings.Join(into, "."), mapping: compiled}
	for i, t := range compiled.Tables() {
		r := relation{name: into, columns: t.Columns, keys: 1}
		if i > 0 {
			r.name, r.keys = (table{t.Schema, t.Name}), 2
			if t.Schema == "" {
				r.name = r.name[1:]
			}
		}
		m.relations = append(m.relations, r)
	}
	return m, cmp.Or(into.validate(), err)
}

func (m *mirror) name() table { return m.relations[0].name }

// writer writes some events to a mirror's tables.
type writer struct {
	*work
	m      *mirror
	layout *layout
	// refused holds the bad events, where they do not fail the call.
	refused map[*pipeline.Event]error
	// mends limits what is written of a document, in a repair.
	mends map[*pipeline.Event]mend
	// queued says that an orderedWriter has it, which wants every refusal as an error.
	queued bool
}

func (m *mirror) writer(ctx context.Context, w *work) (*writer, error) {
	found, err := w.layoutOf(ctx, m)
	if err != nil {
		return nil, err
	}
	return &writer{work: w, m: m, layout: found, refused: map[*pipeline.Event]error{}}, nil
}

// mayFold reports whether only each document's last state need be written. That is not so where order can show, or
// while a change to the same document may be waiting or may come in a later call.
func (w *work) mayFold(l *layout) bool {
	return l.anyOrder && !w.attempt.queue.inPieces && len(w.attempt.queue.waiting) == 0
}

// write stores the outcome of one collection's events, unless it reports that they must go through the queue, as
// they do if inOrder is set.
func (m *mirror) write(ctx context.Context, w *work, r *route, events []*pipeline.Event, inOrder bool) (queued bool, err error) {
	wr, err := m.writer(ctx, w)
	switch {
	case err != nil:
		return false, err
	case w.chunk != nil:
		return false, wr.compare(ctx, r, events)
	}
	if err := wr.refuseLostDeletes(ctx, events); err != nil {
		return false, err
	}
	if inOrder || !w.mayFold(wr.layout) {
		return true, nil
	}
	return false, wr.fold(ctx, r, events)
}

// fold stores the last state of each document.
func (w *writer) fold(ctx context.Context, r *route, events []*pipeline.Event) error {
	last := lastPerKey(events)
	if err := w.write(ctx, last); err != nil {
		return err
	}
	if err := w.settle(ctx, r, last, w.refused); err != nil {
		return err
	}
	for len(w.refused) > 0 { // a row holds its document's last good state, however the spans are cut
		events = before(events, w.refused)
		clear(w.refused)
		if err := w.write(ctx, lastPerKey(events)); err != nil {
			return err
		}
	}
	return nil
}

// lastPerKey returns the event that decides each row, in order, since one upsert cannot touch a key
// twice. An update whose document was gone when it was looked up decides nothing: its delete follows.
func lastPerKey(events []*pipeline.Event) []*pipeline.Event {
	seen := make(map[string]struct{}, len(events))
	last := make([]*pipeline.Event, 0, len(events))
	for _, e := range slices.Backward(events) {
		if _, ok := seen[e.Key]; !ok && (e.Op == pipeline.OpDelete || stateAfter(e) != nil) {
			seen[e.Key] = struct{}{}
			last = append(last, e)
		}
	}
	slices.Reverse(last)
	return last
}

// before returns the events of the refused ones' documents that come before them and leave another state.
func before(events []*pipeline.Event, refused map[*pipeline.Event]error) (earlier []*pipeline.Event) {
	bad := map[string]bson.Raw{}
	for _, e := range slices.Backward(events) {
		if refused[e] != nil {
			bad[e.Key] = stateAfter(e)
		} else if state, ok := bad[e.Key]; ok && !slices.Equal(state, stateAfter(e)) {
			earlier = append(earlier, e)
		}
	}
	slices.Reverse(earlier)
	return earlier
}

func stateAfter(e *pipeline.Event) bson.Raw {
	if state := e.After(); len(state) > 0 {
		return state
	}
	return nil
}

func (m *mirror) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write the table %s: %w", m.name(), err)
}
