package format

import (
	"errors"
	"fmt"
)

// The values of Options.Format.
const (
	Tidemark   = "tidemark"
	Debezium   = "debezium"
	MongoKafka = "mongo-kafka"
)

// The values of Options.Unwrap.
const (
	DeletesTombstone = "tombstone"
	DeletesDrop      = "drop"
	DeletesRewrite   = "rewrite"
)

func newLayout(opts Options) (layout, error) {
	switch opts.Format {
	case Tidemark, "":
		if opts.Schemas {
			return nil, errors.New("schemas is for the formats debezium and mongo-kafka: the tidemark format has none")
		}
		if opts.Unwrap != "" {
			return nil, errors.New("unwrap is for the formats debezium and mongo-kafka: in the tidemark format, read the field document")
		}
		return newTidemark(opts), nil
	}
	return nil, fmt.Errorf("unknown format %q: use tidemark, debezium or mongo-kafka", opts.Format)
}

func (o Options) tombstonesOr(otherwise bool) bool {
	if o.Tombstones == nil {
		return otherwise
	}
	return *o.Tombstones
}
