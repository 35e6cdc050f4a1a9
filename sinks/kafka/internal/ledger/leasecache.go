package ledger

import (
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// leaseCache holds the lease records that were decoded last. Each heartbeat reads the topic's tail twice, and decoding the same
// records again would add much to an idle stream's work. It is safe for concurrent use.
type leaseCache struct {
	mu      sync.Mutex
	byValue map[string]leaseRecord
}

func (c *leaseCache) decode(r kafkawire.Stored) (leaseRecord, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if record, ok := c.byValue[string(r.Value)]; ok {
		return record, nil
	}
	record, err := decode[leaseRecord](r, recordFormat)
	if err != nil {
		return record, err
	}
	if c.byValue == nil || len(c.byValue) >= 2*firstWindow {
		c.byValue = map[string]leaseRecord{}
	}
	c.byValue[string(r.Value)] = record
	return record, nil
}
