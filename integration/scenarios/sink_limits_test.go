package scenarios

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// An event holds the _id four times over, so MongoDB cannot send one for an _id of 4.5 MB. A copy can read the document.
func TestHugeID(t *testing.T) {
	e, _ := newEnv(t)
	e.mapOrdersAs("id: string")
	e.runOnce()
	id := strings.Repeat("i", 4_500_000)
	e.insertInto("orders", bson.M{"_id": id}, bson.M{"_id": "later"})
	halt := e.tidemark(4, "run", "--once")
	e.runAdvisedAt(halt, "checkpoint set", e.awaitNextSecond())
	halt = e.tidemark(4, "rebuild")
	e.runAdvised(halt, "checkpoint skip")
	e.runOnce()
	e.wantRows(`select id from orders`, "(later)")

	e.config.OnBadEvent = "park"
	e.tidemark(0, "rebuild")
	e.wantParkedCount(1)
	e.tidemark(0, "dlq", "list")
	e.tidemark(0, "dlq", "retry")
	e.wantParkedCount(1)
	e.tidemark(0, "dlq", "drop")
	e.wantParkedCount(0)
}
