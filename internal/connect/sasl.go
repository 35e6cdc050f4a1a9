package connect

import (
	"fmt"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/xdg-go/scram"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/sasl/mskiam"
	"github.com/tidemark-cdc/tidemark/sasl/oauthbearer"
)

func saslMechanism(login *config.SASL) (sasl.Mechanism, error) {
	if login == nil {
		return nil, nil
	}
	switch login.Mechanism {
	case bearer.OAuth:
		return oauthMechanism(login.OAuth)
	case bearer.MSKIAM:
		return mskiam.New(mskiam.Config{Region: login.Region})
	case "plain":
		return plain.Mechanism{Username: login.Username, Password: login.Password.Reveal()}, nil
	case "scram-sha-256":
		return newSCRAM("SCRAM-SHA-256", scram.SHA256, login.Username, login.Password.Reveal())
	}
	return newSCRAM("SCRAM-SHA-512", scram.SHA512, login.Username, login.Password.Reveal())
}

func oauthMechanism(o config.OAuth) (sasl.Mechanism, error) {
	serverTLS, err := tlsConfig(o.TLS)
	if err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	return oauthbearer.New(oauthbearer.Config{
		TokenURL: o.TokenURL.Reveal(), ClientID: o.ClientID, ClientSecret: o.ClientSecret.Reveal(),
		Scopes: o.Scopes, Extensions: o.Extensions, TLS: serverTLS,
	})
}
