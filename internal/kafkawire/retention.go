package kafkawire

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"
)

// Retention returns a topic's retention.ms, which needs the ACL DescribeConfigs. It returns 0 if the topic removes no
// record because of its age.
func (c *Client) Retention(ctx context.Context, topic string) (time.Duration, error) {
	var config map[string]string
	err := c.retry(ctx, func() (err error) {
		config, err = c.describeConfigs(ctx, topic, "cleanup.policy", "retention.ms")
		return err
	})
	millis, parseErr := intConfig(config, topic, "retention.ms", -1)
	deletes := strings.Contains(cmp.Or(config["cleanup.policy"], "delete"), "delete")
	if !deletes || millis < 0 || millis > math.MaxInt64/int64(time.Millisecond) {
		return 0, cmp.Or(err, parseErr)
	}
	return time.Duration(max(millis, 1)) * time.Millisecond, cmp.Or(err, parseErr)
}
