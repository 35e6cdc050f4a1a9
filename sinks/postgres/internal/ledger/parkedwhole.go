package ledger

import (
	"context"
	"encoding/binary"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file goes through the entries that are parked whole for a history, in all streams.

const (
	// listWhole returns up to 1000 entries and about 4 MiB, like listParked.
	listWhole = `
select number, event
from (select *, sum(octet_length(event)) over (order by number) - octet_length(event) as before
      from (select * from tidemark.parked where target = $1 and whole and number > $2 order by number limit 1000) page) sized
where before < 4 << 20 order by number`
	rewriteEntry = `update tidemark.parked set event = $2, reason = 'it was parked before a mask was added' where number = $1`
)

// EachPageParkedWhole calls visit with each page of a target's whole entries. They have only their Number and Event.
func EachPageParkedWhole(ctx context.Context, s *wire.Session, target string, visit func([]pipeline.Parked) error) error {
	for after := int64(0); ; {
		var rows wire.Result
		err := s.Exec(ctx, wire.SQL(listWhole, wire.Text(target), wire.Bigint(after)).InBinary().Into(&rows))
		if err != nil || len(rows) == 0 {
			return wire.InternalFault("read parked events", err)
		}
		page := make([]pipeline.Parked, len(rows))
		for i, row := range rows {
			after = int64(binary.BigEndian.Uint64(row[0]))
			page[i].Number = after
			page[i].Event, _, err = parking.Decode(row[1])
			if err != nil {
				return err
			}
		}
		if err := visit(page); err != nil {
			return err
		}
	}
}

// RewriteParked passes the documents of a target's whole entries through rewrite. It also replaces their reasons, which may
// quote a value.
func RewriteParked(ctx context.Context, s *wire.Session, target string, rewrite func(bson.Raw) bson.Raw) error {
	return EachPageParkedWhole(ctx, s, target, func(page []pipeline.Parked) error {
		var statements []wire.Statement
		for _, entry := range page {
			for _, doc := range []*bson.Raw{&entry.Event.Document, &entry.Event.Before} {
				if len(*doc) > 0 {
					*doc = rewrite(*doc)
				}
			}
			data, err := parking.Encode(&entry.Event, true)
			if err != nil {
				return err
			}
			statements = append(statements, wire.SQL(rewriteEntry, wire.Bigint(entry.Number), wire.Bytea(data)))
		}
		return s.Exec(ctx, statements...)
	})
}
