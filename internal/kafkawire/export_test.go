package kafkawire

import "time"

// SetLeader sends the next requests for a topic of one partition to another address, until one fails.
func (c *Client) SetLeader(topic, addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.topics[topic] = &knownTopic{topicMetadata: topicMetadata{leaders: []leader{{addr: addr, epoch: noEpoch}}}, usedAt: time.Now()}
	c.refreshedAt = time.Now().Add(time.Hour)
}
