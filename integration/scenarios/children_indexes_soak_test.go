//go:build soak

package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestSoakIndexesFollowTheCopyAndSurviveAKill(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.mapOrdersAs("columns: {n: integer}, indexes: [n]")
	e.insertRange(e.orders, 0, 300)
	e.tidemark(0, "migrate")
	e.config.CopyRate = 200
	releaseCopy := e.holdCopiesAfter(1)
	run := e.start()
	e.awaitCopied(defaultStream, 1)
	time.Sleep(2 * time.Second) // a build that began too early would show by now
	wantValue(e, `select count(*) from pg_index where indrelid = 'orders'::regclass`, 1)

	releaseBuild := e.holdLocks(`lock table orders in row exclusive mode`)
	releaseCopy()
	e.awaitTrue(hasInvalidIndex)
	run.Kill() // its build goes on in the server, and the next process must not begin a second one
	run = e.start()
	e.insertRange(e.orders, 300, 301)
	e.awaitTrue(`select count(*) = 301 from orders`)
	releaseBuild()
	e.awaitTrue(`select exists (` + validIndexes + `)`)
	e.stop(run)
	e.runOnce()
	wantValue(e, `select count(*) from pg_index where indrelid = 'orders'::regclass`, 2)
}

func TestSoakChildrenAndIndexesFromKafka(t *testing.T) {
	t.Parallel()
	e := newKafkaSourceEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t))
	record := func(op string, id int, fields string) string {
		return fmt.Sprintf(`{"op":%q,"collection":"orders","key":{"_id":%d},"document":{"_id":%[2]d,%s}}`, op, id, fields)
	}
	e.mapOrdersAs(`id: bigint, columns: {n: integer}, indexes: [n], children: {items: {children: {` +
		`lots: {entries: true, indexes: [key], columns: {v: {path: ., type: integer}}}}}}`)
	const lots = `select parent_id, parent_position, key, v from lots`
	e.createTopic(e.ordersTopic(), 3)
	for partition := range int32(3) {
		e.produce(e.ordersTopic(), partition, record("insert", int(partition), `"items":[{},{"lots":{"a":1,"b":2}}]`))
	}
	run := e.start()
	e.awaitTrue(`select count(*) = 2 from (` + validIndexes + `) indexes`)
	e.produce(e.ordersTopic(), 0, record("update", 0, `"items":[{"lots":{"c":3}}]`))
	e.produce(e.ordersTopic(), 1, record("update", 1, `"items":[]`))
	e.tidemark(0, "wait")
	e.stop(run)
	const want = "(0,0,c,3) (2,1,a,1) (2,1,b,2)"
	e.wantRows(lots, want)

	e.sql(`drop table lots`)
	e.tidemark(0, "rebuild")
	e.wantRows(lots, want)
	e.wantRows(validIndexes, `("btree (key)") ("btree (n)")`)
}
