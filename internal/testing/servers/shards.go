package servers

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// AddShard starts a shard, adds it to the cluster and returns its name. No name
// is used twice.
func (c *Cluster) AddShard(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.startShard(ctx, len(c.shards))
	if err != nil {
		return "", err
	}
	c.shards = append(c.shards, s)
	return s.name, c.join(ctx, s)
}

// DetachShard moves all that a shard holds into another and removes it from the
// cluster, but leaves it running. An open v1 change stream needs that until it
// has read past the removal.
func (c *Cluster) DetachShard(ctx context.Context, name, into string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.detach(ctx, name, into)
	return err
}

// RemoveShard detaches a shard, unless that has been done, and stops it.
func (c *Cluster) RemoveShard(ctx context.Context, name, into string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.detach(ctx, name, into)
	if err != nil {
		return err
	}
	s.state = shardStopped
	return s.Close()
}

func (c *Cluster) shardNamed(name string) *shard {
	for _, s := range c.shards {
		if s.name == name && s.state != shardStopped {
			return s
		}
	}
	return nil
}

func (c *Cluster) detach(ctx context.Context, name, into string) (*shard, error) {
	s := c.shardNamed(name)
	if s == nil {
		return nil, fmt.Errorf("remove shard %q: the cluster has no such shard", name)
	}
	if s.state == shardDetached {
		return s, nil
	}
	if heir := c.shardNamed(into); heir == nil || heir == s || heir.state != shardJoined {
		return nil, fmt.Errorf("remove shard %s: %q is not another shard of the cluster", name, into)
	}
	// Draining is repeated because the server may place data of its own, such
	// as the sessions collection, on the shard meanwhile.
	err := poll(ctx, "the removal of shard "+name, func(ctx context.Context) error {
		if err := c.moveChunks(ctx, name, into); err != nil {
			return err
		}
		if err := c.moveDatabases(ctx, name, into); err != nil {
			return err
		}
		reply, err := runInto[bson.Raw](ctx, c.mongos, command("removeShard", name, nil))
		if err != nil {
			return err
		}
		if state, _ := reply.Lookup("state").StringValueOK(); state != "completed" {
			return fmt.Errorf("removeShard says %s", reply)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.state = shardDetached
	// Otherwise mongos may route the next write to the shard that is gone.
	return s, c.mongos.run(ctx, command("flushRouterConfig", 1, nil))
}

func (c *Cluster) moveChunks(ctx context.Context, from, into string) error {
	cursor, err := c.mongos.client.Database("config").Collection("chunks").Aggregate(ctx, []bson.M{
		{"$match": bson.M{"shard": from}},
		{"$lookup": bson.M{"from": "collections", "localField": "uuid", "foreignField": "uuid", "as": "collection"}},
		{"$unwind": "$collection"},
	})
	if err != nil {
		return err
	}
	var chunks []struct {
		Min        bson.Raw `bson:"min"`
		Max        bson.Raw `bson:"max"`
		Collection struct {
			Namespace string `bson:"_id"`
			// Unsplittable marks an unsharded collection that has been moved.
			Unsplittable bool `bson:"unsplittable"`
		} `bson:"collection"`
	}
	if err := cursor.All(ctx, &chunks); err != nil {
		return err
	}
	for _, chunk := range chunks {
		move := command("moveChunk", chunk.Collection.Namespace, bson.M{
			"bounds": []bson.Raw{chunk.Min, chunk.Max}, "to": into, "_waitForDelete": true,
		})
		if chunk.Collection.Unsplittable {
			move = command("moveCollection", chunk.Collection.Namespace, bson.M{"toShard": into})
		}
		if err := c.mongos.run(ctx, move); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) moveDatabases(ctx context.Context, from, into string) error {
	var names []string
	databases := c.mongos.client.Database("config").Collection("databases")
	if err := databases.Distinct(ctx, "_id", bson.M{"primary": from}).Decode(&names); err != nil {
		return err
	}
	for _, name := range names {
		if err := c.mongos.run(ctx, command("movePrimary", name, bson.M{"to": into})); err != nil {
			return err
		}
	}
	return nil
}
