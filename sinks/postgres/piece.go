package postgres

import (
	"encoding/binary"
	"strconv"
	"sync"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// pieceBytes is where a piece is full. It is held three times over on its way to the server.
	pieceBytes = 4 << 20
	// Postgres parses all of a statement's rows before it stores any. It is a quarter faster on pieces
	// that stay in its processor's cache, and it can start on one while the next is encoded.
	quickPieceBytes = 256 << 10
)

// piece holds the rows of some documents, in Postgres's binary form.
type piece struct {
	m    *mirror
	rows []mapper.Rows // for each relation
	// gone are the ids that are to have no row, and cleared those whose children's rows are all replaced.
	gone, cleared *array
	// stale names single rows of children to delete: for each relation, parent_ids and positions.
	stale map[int][2]*array
	// lengths is set where a child's rows are updated in place.
	lengths  *lengths
	replaced int
	// id is the last document's, as a field, and from says where its rows begin.
	id   []byte
	from []mapper.Rows
}

// lengths says how many rows some documents are to have: their ids and, for each relation, the numbers.
type lengths struct {
	ids *array
	of  []*array
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (m *mirror) newPiece() *piece {
	p := &piece{m: m, rows: make([]mapper.Rows, len(m.relations)), from: make([]mapper.Rows, len(m.relations))}
	for i := range p.rows {
		buffer, _ := buffers.Get().(*[]byte)
		p.rows[i].Data = *buffer
	}
	p.reset()
	return p
}

func (p *piece) empty() {
	for i := range p.rows {
		p.rows[i] = mapper.Rows{Data: p.rows[i].Data[:0]}
	}
}

func (p *piece) reset() {
	p.empty()
	p.gone, p.cleared, p.stale, p.lengths = p.m.newIDs(), p.m.newIDs(), nil, nil
}

func (p *piece) free() {
	for _, rows := range p.rows {
		buffers.Put(&rows.Data)
	}
}

func (p *piece) full() bool { return p.size() >= pieceBytes }

func (p *piece) size() (size int) {
	for _, rows := range p.rows {
		size += len(rows.Data)
	}
	return size
}

// add encodes the state that an event leaves, and reports whether a row could have its _id. After a
// refusal the piece is as it was.
func (p *piece) add(e *pipeline.Event) (hasID bool, refusal error) {
	doc := stateAfter(e)
	wanted := doc != nil && p.m.mapping.Matches(doc)
	copy(p.from, p.rows)
	var err error
	p.id, err = p.m.mapping.AppendID(p.id[:0], e.ID, e.Key)
	if err != nil && !wanted {
		return false, nil // it wants no row, and has none
	}
	var replaced int
	if err == nil && wanted {
		replaced, err = p.m.mapping.AppendRows(p.rows, p.id, doc)
	}
	if err != nil {
		return false, decoding.BadEvent(e, p.m.failed(err))
	}
	p.replaced += replaced
	if !wanted {
		p.gone.addField(p.id)
	}
	return true, nil
}

// firstRefusal returns why the first of the events that cannot be encoded cannot, or nil.
func (m *mirror) firstRefusal(events []*pipeline.Event) error {
	p := m.newPiece()
	defer p.free()
	for _, e := range events {
		if _, refusal := p.add(e); refusal != nil {
			return refusal
		}
		p.empty()
	}
	return nil
}

// added returns the number of rows that the last document has in a relation.
func (p *piece) added(relation int) int { return p.rows[relation].Count - p.from[relation].Count }

// noteLengths records how many rows the last document has.
func (p *piece) noteLengths() {
	if p.lengths == nil {
		p.lengths = &lengths{ids: p.m.newIDs()}
		for range p.rows {
			p.lengths.of = append(p.lengths.of, newBigints())
		}
	}
	p.lengths.ids.addField(p.id)
	for i, numbers := range p.lengths.of {
		numbers.addBigint(int64(p.added(i)))
	}
}

// only keeps no more of the last document's rows than a mend names, and has its other places deleted.
func (p *piece) only(places mend) {
	for i := range p.rows {
		kept, rest := p.from[i], p.rows[i].Data[len(p.from[i].Data):]
		kept.Data = p.rows[i].Data[:len(kept.Data)]
		for position := int64(0); len(rest) > 0; position++ {
			var row []byte
			row, rest = cutRow(rest)
			if places[place{i, position}] {
				kept = mapper.Rows{Data: append(kept.Data, row...), Count: kept.Count + 1}
			}
		}
		p.rows[i] = kept
	}
	for at := range places {
		if at.relation == 0 {
			continue
		}
		if p.stale == nil {
			p.stale = map[int][2]*array{}
		}
		if _, ok := p.stale[at.relation]; !ok {
			p.stale[at.relation] = [2]*array{p.m.newIDs(), newBigints()}
		}
		p.stale[at.relation][0].addField(p.id)
		p.stale[at.relation][1].addBigint(at.position)
	}
}

func (m *mirror) newIDs() *array {
	id := m.relations[0].columns[0]
	return newArray(id.ArrayOID, id.OID, 0)
}

func (m *mirror) idText(field []byte) string { return spell(m.relations[0].columns[0].OID, field) }

// spell returns a field of text, an integer or a UUID as Postgres writes it.
func spell(oid uint32, field []byte) string {
	switch value := field[lengthBytes:]; oid {
	case pgtype.Int4OID:
		return strconv.Itoa(int(int32(binary.BigEndian.Uint32(value))))
	case pgtype.Int8OID:
		return strconv.FormatInt(int64(binary.BigEndian.Uint64(value)), 10)
	case pgtype.UUIDOID:
		return uuid.UUID(value).String()
	default:
		return string(value)
	}
}

// rowID returns the id of the row of an event's document, and false if it can have none.
func (m *mirror) rowID(e *pipeline.Event) (string, bool) {
	var room [64]byte
	field, err := m.mapping.AppendID(room[:0], e.ID, e.Key)
	if err != nil {
		return "", false
	}
	return m.idText(field), true
}
