package servers

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// failPoint is one of MongoDB's test hooks, on one process.
type failPoint struct {
	node *node
	name string
	// before is how often it had been hit when it was set: the server counts
	// from the start of the process.
	before int64
}

type failPointReply struct {
	Count int64 `bson:"count"`
}

// setFailPoint turns a fail point on. mode is "alwaysOn" or {times: n}.
func setFailPoint[Mode string | bson.M](ctx context.Context, n *node, name string, mode Mode, data bson.M) (failPoint, error) {
	fields := bson.M{"mode": mode}
	if data != nil {
		fields["data"] = data
	}
	reply, err := runInto[failPointReply](ctx, n, command("configureFailPoint", name, fields))
	return failPoint{node: n, name: name, before: reply.Count}, err
}

// hit reports whether the server has reached the fail point since it was set.
func (f failPoint) hit(ctx context.Context) (bool, error) {
	parameter := "failpoint." + f.name
	reply, err := runInto[bson.Raw](ctx, f.node, command("getParameter", 1, bson.M{parameter: 1}))
	if err != nil {
		return false, err
	}
	count, _ := reply.Lookup(parameter, "timesEntered").AsInt64OK()
	return count > f.before, nil
}

// clear turns the fail point off and reports whether it was hit.
func (f failPoint) clear(ctx context.Context) (bool, error) {
	reply, err := runInto[failPointReply](ctx, f.node, command("configureFailPoint", f.name, bson.M{"mode": "off"}))
	return reply.Count > f.before, err
}
