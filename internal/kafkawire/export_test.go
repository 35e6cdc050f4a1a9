package kafkawire

// SetLeader sends the next requests for a topic of one partition to another address, until one fails.
func (c *Client) SetLeader(topic, addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaders[topic] = []string{addr}
}
