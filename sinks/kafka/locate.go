package kafka

import (
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Locate implements pipeline.Locator.
func (s *Sink) Locate(string) pipeline.Location {
	c := &s.config
	flags := []string{"--kafka", shell.Quote(strings.Join(c.Brokers, ","))}
	var notes []string
	if c.CheckpointTopic != "" {
		flags = append(flags, "--checkpoint-topic", shell.Quote(c.CheckpointTopic))
	}
	if c.AtLeastOnce {
		flags = append(flags, "--at-least-once")
	} else if c.TransactionalID != "" {
		flags = append(flags, "--transactional-id", shell.Quote(c.TransactionalID))
	}
	if c.TLS != nil {
		flags = append(flags, "--kafka-tls")
		if c.TLS.RootCAs != nil {
			notes = append(notes, "add --kafka-ca-file")
		}
		if len(c.TLS.Certificates) > 0 || c.TLS.GetClientCertificate != nil {
			notes = append(notes, "add --kafka-cert-file and --kafka-key-file")
		}
	}
	if c.SASL != nil {
		mechanism, variables := strings.ToLower(c.SASL.Name()), []string{"KAFKA_USERNAME", "KAFKA_PASSWORD"}
		if withTokens, ok := c.SASL.(*bearer.Mechanism); ok {
			mechanism, variables = withTokens.Provider.Name, withTokens.Provider.Variables
		}
		flags = append(flags, "--kafka-sasl", shell.Quote(mechanism))
		notes = append(notes, "set "+strings.Join(variables, " and "))
	}
	if c.ClientID != "" {
		flags = append(flags, "--kafka-client-id", shell.Quote(c.ClientID))
	}
	location := pipeline.Location{Flags: strings.Join(flags, " ")}
	if len(notes) > 0 {
		location.Note = "For the tidemark command, " + strings.Join(notes, ", and ")
	}
	return location
}
