package kafkawire

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// This file keeps the client's picture of the cluster up to date. A broker that is cut off from the others gives no
// error: it goes on answering from its old metadata and its old log. So the metadata expires, and each refresh compares
// several brokers' answers.

const (
	// metadataMaxAge is how soon the client notices a new leader if no request fails.
	metadataMaxAge = 5 * time.Second
	// topicMaxIdle is how long an unused topic's leaders are still refreshed.
	topicMaxIdle = 5 * time.Minute
	// comparedBrokers is how many brokers a refresh asks.
	comparedBrokers = 3
	// After the first answer, a refresh waits this long for the others. It is more patient when it has nothing to
	// fall back on, and less so once it has two answers to compare.
	patientWait, routineWait, lastAnswerWait = 3 * time.Second, time.Second, 250 * time.Millisecond
)

// refreshCall is a refresh that is under way. Its other fields may be read once done is closed.
type refreshCall struct {
	done        chan struct{}
	err         error
	interrupted bool // its caller's context ended
}

// expireMetadata makes the next request wait for a refresh.
func (c *Client) expireMetadata() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refreshedAt = time.Time{}
}

// refreshIfDue refreshes metadata that has expired. While one caller does that, the others use the old metadata if
// it has only just expired, and otherwise share that caller's result.
func (c *Client) refreshIfDue(ctx context.Context) error {
	for {
		c.mu.Lock()
		age, running := time.Since(c.refreshedAt), c.refreshing
		if age < metadataMaxAge || (running != nil && age < 2*metadataMaxAge) {
			c.mu.Unlock()
			return nil
		}
		if running == nil {
			own := &refreshCall{done: make(chan struct{})}
			c.refreshing = own
			c.mu.Unlock()
			return c.runRefresh(ctx, own, age < 2*metadataMaxAge)
		}
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-running.done:
		}
		if !running.interrupted {
			return running.err
		}
	}
}

func (c *Client) runRefresh(ctx context.Context, call *refreshCall, routine bool) error {
	defer close(call.done)
	call.err = c.refresh(ctx, routine)
	call.interrupted = ctx.Err() != nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refreshing = nil
	return call.err
}

// refresh reads the live brokers, and the leaders of the topics in use. When no broker answers it gives up at once, so
// that the caller can say that the cluster is out of reach.
func (c *Client) refresh(ctx context.Context, routine bool) error {
	wait := patientWait
	if routine {
		wait = routineWait
	}
	topics := c.topicsInUse()
	asked := c.chooseBrokers()
	answers, err := c.askAll(ctx, asked, topics, wait)
	if len(asked) == 0 || (isUnanswered(err) && ctx.Err() == nil) {
		asked, err = c.bootstrap(ctx, asked, err)
		if err == nil {
			answers, err = c.askAll(ctx, asked, topics, wait)
		}
	}
	if isUnanswered(err) {
		return finalError{err}
	}
	if err != nil {
		return err
	}
	c.adopt(answers, len(answers) == len(asked), routine)
	return nil
}

// chooseBrokers returns the live brokers to compare. The last place goes to each of the others in turn, in case the
// first ones were cut off together.
func (c *Client) chooseBrokers() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.live) > comparedBrokers {
		c.live = moveToEnd(c.live, c.live[comparedBrokers-1])
	}
	return slices.Clone(c.live[:min(len(c.live), comparedBrokers)])
}

// bootstrap finds brokers to compare through the seeds, except for those that have just failed with err. An answer
// does not say which broker gave it, so only the addresses that the cluster advertises can be compared.
func (c *Client) bootstrap(ctx context.Context, failed []string, err error) ([]string, error) {
	hasFailed := func(addr string) bool { return slices.Contains(failed, addr) }
	for seeds := range slices.Chunk(slices.DeleteFunc(c.seeds(), hasFailed), comparedBrokers) {
		var answers []clusterMetadata
		answers, err = c.askAll(ctx, seeds, nil, lastAnswerWait)
		if isUnanswered(err) && ctx.Err() == nil {
			continue
		}
		var listed []string
		for _, answer := range answers {
			listed = union(listed, answer.brokers)
		}
		listed = union(slices.DeleteFunc(slices.Clone(listed), hasFailed), listed)
		return listed[:min(len(listed), comparedBrokers)], err
	}
	return nil, err
}

// askAll asks the brokers about the topics at the same time, and returns their answers in the same order. It waits
// for the others only so long after the first answer, and fails only if there is none.
func (c *Client) askAll(ctx context.Context, brokers, topics []string, wait time.Duration) (answers []clusterMetadata, failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		answer clusterMetadata
		err    error
	}
	results := make(chan result)
	for _, addr := range brokers {
		go func() {
			var r result
			r.err = c.repeatIfStale(ctx, addr, func() (err error) {
				r.answer, err = c.fetchMetadata(ctx, addr, topics)
				return err
			})
			results <- r
		}()
	}
	for range brokers {
		r := <-results
		if r.err != nil {
			failure = worstError(failure, r.err)
			continue
		}
		answers = append(answers, r.answer)
		defer time.AfterFunc(wait, cancel).Stop()
		wait = lastAnswerWait
	}
	if len(answers) == 0 {
		return nil, cmp.Or(failure, errNoBrokers)
	}
	slices.SortFunc(answers, func(a, b clusterMetadata) int { return slices.Index(brokers, a.from) - slices.Index(brokers, b.from) })
	return answers, nil
}

var errNoBrokers = errors.New("no Kafka broker is named")

// newest returns the first of the answers that the fewest others contradict. A broker that is cut off drops out of
// the others' lists of brokers, and misses the elections that follow.
func newest(answers []clusterMetadata) clusterMetadata {
	contradictions := func(a clusterMetadata) (unlisted, behind int) {
		for _, other := range answers {
			if !slices.Contains(other.brokers, a.from) {
				unlisted++
			}
			for name, topic := range a.topics {
				if !slices.Equal(topic.leaders, topic.withNewerLeaders(other.topics[name]).leaders) {
					behind++
				}
			}
		}
		return unlisted, behind
	}
	return slices.MinFunc(answers, func(a, b clusterMetadata) int {
		aUnlisted, aBehind := contradictions(a)
		bUnlisted, bBehind := contradictions(b)
		return cmp.Or(aUnlisted-bUnlisted, aBehind-bBehind)
	})
}

// adopt replaces the client's metadata. complete says that every broker that was asked has answered.
func (c *Client) adopt(answers []clusterMetadata, complete, routine bool) {
	best := newest(answers)
	c.mu.Lock()
	defer c.mu.Unlock()
	isListed := func(addr string) bool { return slices.Contains(best.brokers, addr) }
	live := union([]string{best.from}, union(c.live, best.brokers))
	live = slices.DeleteFunc(live, func(addr string) bool { return !isListed(addr) })
	if !routine || len(live) != len(c.live) || live[0] != c.live[0] || len(union(live, c.live)) != len(live) {
		c.coordinators = map[coordinatorKey]string{} // A coordinator that is cut off even answers a group's heartbeats.
	}
	c.live, c.clusterID, c.refreshedAt = live, best.id, time.Now()

	for name, topic := range best.topics {
		known := c.topics[name]
		if known == nil || topic.code != 0 {
			delete(c.topics, name)
			continue
		}
		for _, other := range answers {
			if isListed(other.from) {
				topic = topic.withNewerLeaders(other.topics[name])
			}
		}
		// Epochs go back when a cluster is restored, so a higher one is remembered only while its source may be silent.
		if !complete && !allAnswered(known.leaders, answers) {
			topic = topic.withNewerLeaders(known.topicMetadata)
		}
		known.topicMetadata = topic
	}
}

func allAnswered(leaders []leader, answers []clusterMetadata) bool {
	return !slices.ContainsFunc(leaders, func(l leader) bool {
		return !slices.ContainsFunc(answers, func(a clusterMetadata) bool { return a.from == l.addr })
	})
}

// union returns the first addresses, and then those of the others that are not among them.
func union(first, others []string) []string {
	all := slices.Clone(first)
	for _, addr := range others {
		if !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	return all
}

func moveToEnd(addrs []string, addr string) []string {
	if i := slices.Index(addrs, addr); i >= 0 {
		return append(slices.Delete(addrs, i, i+1), addr)
	}
	return addrs
}
