package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestKeysHoldThroughWalks(t *testing.T) {
	runOnSharedServers(t, repairsTheTablesThatARebuildDependsOn, haltsOnADanglingDocumentAfterTheCopy)
}

func runOnSharedServers(t *testing.T, scenarios ...scenario) {
	base, rs := newEnv(t)
	runScenarios(t, func(t *testing.T) *env {
		e := envOn(t, rs, base.pg)
		e.config.Name, e.config.Start, e.config.Lease = e.db.Name(), "", "10s"
		e.resetPostgres()
		return e
	}, scenarios...)
}

// linkedShop has users with a unique email and a boss, and one order for each. Every write leaves all of that valid.
type linkedShop struct {
	*env
	random *rand.Rand
	// users has the _id of each user, and emails has the number in each one's email.
	users, emails []int
	lastID        int
}

// newLinkedShop creates the tables, with these clauses on their foreign keys, and the documents.
func newLinkedShop(e *env, size int, clauses string) *linkedShop {
	e.config.Tables = map[string]string{"users": "users", "orders": "orders"}
	e.config.Mappings = map[string]string{"users": "id: bigint, columns: {email: text, boss: bigint}", "orders": "id: bigint, columns: {buyer: bigint}"}
	e.sql(fmt.Sprintf(`create table users (id bigint primary key, email text not null unique, boss bigint references users %s);
create table orders (id bigint primary key, buyer bigint not null references users %[1]s, note text)`, clauses))
	s := &linkedShop{env: e, random: rand.New(rand.NewPCG(1, 2)), lastID: size}
	var users, orders []any
	for i := range size {
		s.users, s.emails = append(s.users, i), append(s.emails, i)
		users = append(users, bson.M{"_id": i, "email": fmt.Sprint("e", i), "boss": s.random.IntN(size)})
		orders = append(orders, bson.M{"_id": i, "buyer": s.random.IntN(size)})
	}
	e.insertInto("users", users...)
	e.insertInto("orders", orders...)
	return s
}

// write swaps the emails of two users, and then gives one of them a new _id. It may be called from any one goroutine.
func (s *linkedShop) write(ctx context.Context) {
	check := func(_ any, err error) {
		if err != nil {
			s.t.Error(err)
		}
	}
	users, a := s.db.Collection("users"), s.random.IntN(len(s.users))
	b := (a + 1 + s.random.IntN(len(s.users)-1)) % len(s.users)
	setEmail := func(id, email int) {
		check(users.UpdateByID(ctx, id, bson.M{"$set": bson.M{"email": fmt.Sprint("e", email)}}))
	}
	s.emails[a], s.emails[b] = s.emails[b], s.emails[a]
	old := s.users[a]
	s.lastID++
	s.users[a] = s.lastID * (1 - 2*(s.lastID%2)) // on either side of a copy's cursor
	setEmail(old, -1)
	setEmail(s.users[b], s.emails[b])
	check(users.InsertOne(ctx, bson.M{"_id": s.users[a], "email": fmt.Sprint("e", s.emails[a]), "boss": s.users[b]}))
	check(users.UpdateMany(ctx, bson.M{"boss": old}, bson.M{"$set": bson.M{"boss": s.users[a]}}))
	check(s.orders.UpdateMany(ctx, bson.M{"buyer": old}, bson.M{"$set": bson.M{"buyer": s.users[a]}}))
	check(users.DeleteOne(ctx, bson.M{"_id": old}))
}

// writeInAGap makes changes that the stream never gets.
func (s *linkedShop) writeInAGap(n int) {
	for range n {
		s.write(s.t.Context())
	}
	s.skipToNow()
}

func (e *env) skipToNow() {
	e.tidemark(0, "checkpoint", "set", "--time", e.awaitNextServerSecond().Format(time.RFC3339), "--yes")
}

// wantSource checks that the tables equal the source, and that every order has kept the note that annotate gave it.
func (s *linkedShop) wantSource() {
	s.t.Helper()
	wantValue(s.env, `select (select count(*) from tidemark.waiting) + (select count(*) from tidemark.parked)`, 0)
	wantValue(s.env, `select count(note) from orders`, len(s.users))
	s.tidemark(0, "verify")
}

func (s *linkedShop) annotate() { s.sql(`update orders set note = 'kept'`) }

func repairsTheTablesThatARebuildDependsOn(e *env) {
	s := newLinkedShop(e, 20, "")
	e.runOnce()
	s.annotate()
	s.writeInAGap(10)
	e.wantText(e.tidemark(0, "rebuild", "readmodel.users"), "orders was repaired too", "does not have them: 0.")
	s.wantSource()
	s.writeInAGap(10)
	e.tidemark(0, "rebuild", "readmodel.orders")
	s.wantSource()
}

func haltsOnADanglingDocumentAfterTheCopy(e *env) {
	newLinkedShop(e, 50, "initially deferred")
	e.insertInto("orders", bson.M{"_id": 70, "buyer": 70}, bson.M{"_id": 71, "buyer": 71})
	e.wantText(e.wantHalt("bad-event"), "_id 70 ", "orders_buyer_fkey", "checkpoint skip")
	e.wantText(e.status().Warning, "wait in tidemark.waiting")
	e.skipHalt()
	e.wantText(e.wantHalt("bad-event"), "_id 71 ")
	e.insertInto("users", bson.M{"_id": 71, "email": "late"})
	e.runOnce()
	e.wantRows(`select id from orders where id >= 49`, "(49) (71)")

	e.insertInto("orders", bson.M{"_id": 72, "buyer": 72}) // nothing waits once the tables are at one position
	e.wantText(e.wantHalt("bad-event"), "_id 72 ")
	wantValue(e, `select count(*) from tidemark.waiting`, 0)
}

func userRecord(op string, id, n int) string {
	return fmt.Sprintf(`{"op":%q,"collection":"users","key":{"_id":%d},"document":{"_id":%[2]d,"n":%d}}`, op, id, n)
}

// Each record needs one that is further on in another partition.
func keysHoldAcrossPartitions(e *env) {
	e.mapOrdersAs("id: bigint, columns: {n: bigint}")
	e.config.Tables["users"], e.config.Mappings["users"] = "users", "id: bigint, columns: {n: bigint}"
	e.sql(`create table users (id bigint primary key, n bigint unique);
create table orders (id bigint primary key, n bigint references users on delete cascade initially deferred, note text)`)
	e.createTopic(e.ordersTopic(), 1)
	e.createTopic(e.topic("users"), 2)
	const rows = `select o.id, u.id, u.n, note from users u left join orders o on o.n = u.id`
	run := e.start()
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 1))
	e.awaitTrue(`select count(*) = 1 from tidemark.waiting`)
	e.produce(e.topic("users"), 0, userRecord("insert", 1, 10), userRecord("insert", 3, 30))
	e.produce(e.topic("users"), 1, userRecord("insert", 2, 20))
	e.tidemark(0, "wait")
	e.stop(run)
	e.sql(`update orders set note = 'kept'`)

	e.produce(e.topic("users"), 0, userRecord("delete", 1, 10), userRecord("update", 3, 20))
	e.produce(e.topic("users"), 1, userRecord("update", 2, 30))
	e.produce(e.ordersTopic(), 0, changeRecord("update", 1, 2))
	e.runOnce()
	e.wantRows(rows, "(,3,20,) (1,2,30,kept)")
	e.sql(`insert into users values (9, 90); update orders set n = 9`)
	e.tidemark(0, "rebuild")
	e.wantRows(rows, "(,3,20,) (1,2,30,kept)")

	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 7))
	e.wantText(e.tidemark(4, "run", "--once"), "_id 2 ", "orders_n_fkey")
}
