package postgres

import (
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Mapped gives a Mirror its columns, child tables, filter and masks. Sink.Prepare refuses a Spec that is not valid.
func Mapped(spec mapping.Spec) ProjectorOption { return func(p *Projector) { p.mapping = &spec } }

func compileMapping(spec mapping.Spec) (*mapper.Mapping, error) {
	compiled, err := mapper.Compile(spec)
	if errors.Is(err, mapper.ErrNoMaskKey) {
		return nil, fmt.Errorf("%w; set Spec.MaskKey and rebuild the table, or use MaskUnkeyedSHA256 to keep its plain digests", err)
	}
	return compiled, err
}
