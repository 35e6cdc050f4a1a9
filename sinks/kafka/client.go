package kafka

import "github.com/tidemark-cdc/tidemark/internal/kafkawire"

// Client holds connections to a cluster, and what is known about its brokers. Give one to many sinks as Config.Client,
// so that they share those.
type Client struct{ wire *kafkawire.Client }

// NewClient returns a client with the configuration's Brokers, TLS, SASL, ClientID and MaxRequestBytes. It does no I/O.
func NewClient(config Config) *Client {
	wire := kafkawire.NewClient(config.Brokers, config.TLS, config.SASL)
	wire.ID, wire.MaxRequestBytes = config.ClientID, config.MaxRequestBytes
	return &Client{wire}
}

// Close closes the client's connections. Call it once its sinks are closed.
func (c *Client) Close() { c.wire.Close() }
