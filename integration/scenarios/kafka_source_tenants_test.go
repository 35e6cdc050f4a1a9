package scenarios

import "go.mongodb.org/mongo-driver/v2/bson"

func followsTenantsInTopics(e *env) {
	ctx, c := e.t.Context(), e.db.Collection
	publisher := e.newPublisher()
	publisher.config.Start = ""
	publisher.config.Extra = "  events:\n    kafka: {brokers: \"" + e.brokers() + "\", partitions: 2, collections: [/^t_/]}\n"
	e.useTenants(`'/^t_([a-z]+)\d?$/'`, "")
	want := tenants{"a": e.fill(c("t_a"), 8), "b": e.fill(c("t_b"), 8)}
	publisher.runOnce()
	e.runOnce()
	e.wantTenants(want)
	e.plantStrayRow("a")

	e.must(c("t_b").Drop(ctx))
	e.fill(c("t_b"), 3)
	e.update(c("t_b"), 1, bson.M{"$inc": bson.M{"n": 1}})
	want["c"] = e.fill(c("t_c"), 3)
	publisher.runOnce()
	e.runOnce()
	e.wantTenants(want)

	e.plantStrayRow("b")
	e.tidemark(0, "rebuild", "--origin", "b")
	e.wantTenants(want)
	e.wantStrayRows("a")

	e.useTenants(`'/^t_(a|b)$/'`, "")
	e.tidemark(0, "rebuild", "--origin", "c")
	e.wantTenants(tenants{"a": c("t_a"), "b": c("t_b")})
	e.useTenants(`'/^t_([a-z]+)\d?$/'`, "")
	e.wantText(e.tidemark(4, "run", "--once"), "may have removed the rows of "+fullName(c("t_c")))
	e.tidemark(0, "rebuild", "--origin", "c")
	e.runOnce()
	e.wantTenants(want)
	e.wantStrayRows("a")

	e.createTopic(e.topic("t_a2"), 1)
	e.wantText(e.tidemark(2, "run", "--once"), `t_a and t_a2 both have the origin "a"`)
}
