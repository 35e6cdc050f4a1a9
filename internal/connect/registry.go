package connect

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
)

// SchemaRegistry returns a registry's settings with its certificates and its secrets, or nil for nil.
func SchemaRegistry(r *config.SchemaRegistry) (*schemaregistry.Config, error) {
	if r == nil {
		return nil, nil
	}
	tlsConf, err := tlsConfig(r.TLS)
	if err != nil {
		return nil, fmt.Errorf("kafka.schema_registry.tls: %w", err)
	}
	return &schemaregistry.Config{URL: r.URL.Reveal(), Username: r.Username, Password: r.Password.Reveal(), TLS: tlsConf, ReadOnly: r.ReadOnly}, nil
}
