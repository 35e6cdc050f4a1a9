package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
)

const (
	bankAccounts, bankBranches, openingBalance = 40, 6, 100

	regionsQuery = `select b.region, count(*) as accounts, sum(a.balance) as balance, min(a.balance) as lowest` +
		` from accounts a left join branches b on b.id = a.branch group by b.region`
	statementsQuery = `select a.id, a.balance, (select count(*) from transfers t where t.payer = a.id) as payments from accounts a`

	bankViews = `      views:
        regions: {sql: "` + regionsQuery + `"}
        statements: {sql: "` + statementsQuery + `"}
        bank: {sql: "select sum(balance) as total from regions"}
`

	// bankAudit is one statement, and so one snapshot. It gives three totals, and the number of wrong rows.
	bankAudit = `select concat_ws(' ', (select total from bank), (select sum(balance) from regions), (select sum(balance) from statements),
    (select count(*) from ((table regions except all ` + regionsQuery + `) union all (` + regionsQuery + ` except all table regions)) r) +
    (select count(*) from ((table statements except all ` + statementsQuery + `) union all (` + statementsQuery + ` except all table statements)) r))`
)

// Money only moves between accounts, so the views must show the same total in every snapshot, whatever happens to tidemark.
func TestViewsShowTheSameTotalThroughKillsAndFailovers(t *testing.T) {
	e, rs := newEnv(t, integration.Members(3))
	e.config.Start, e.config.Extra = "", bankViews
	e.config.Tables = map[string]string{"accounts": "accounts", "branches": "branches", "transfers": "transfers"}
	e.config.Mappings = map[string]string{
		"accounts": "id: bigint, columns: {branch: bigint, balance: bigint}", "branches": "id: bigint, columns: {region: text}",
		"transfers": "columns: {payer: bigint}",
	}
	var accounts []any
	for id := range bankAccounts {
		accounts = append(accounts, bson.M{"_id": id, "branch": id % bankBranches, "balance": openingBalance})
	}
	e.insertInto("accounts", accounts...)
	e.insertInto("branches", bson.M{"_id": 0, "region": "north"})
	e.insertInto("transfers", bson.M{"payer": 0})
	stopTransfers := e.startTransfers()
	holder := e.start()
	e.tidemark(0, "wait")
	audits, stopAudits := e.startAudits()
	awaitProgress := func() {
		t.Helper()
		e.awaitTrue(fmt.Sprintf(`select sum(payments) > %d from statements`, queryValue[int](e, `select count(*) + 10 from transfers`)))
		audits()
	}

	// The holder dies when it has written the tables but not yet all the views.
	standby := e.startStandby()
	awaitProgress()
	release := e.holdLocks(`lock statements in share mode`)
	e.awaitLockWait()
	audits()
	holder.Kill()
	release()
	awaitProgress()

	rs.StepDown()
	awaitProgress()
	standby.Kill()
	e.start()
	awaitProgress()

	stopTransfers()
	e.tidemark(0, "wait")
	audits()
	stopAudits()
	transfers, err := e.db.Collection("transfers").CountDocuments(t.Context(), bson.M{})
	e.must(err)
	wantValue(e, `select sum(payments)::bigint from statements`, transfers)
	e.tidemark(0, "verify")
}

// startTransfers keeps moving money, and with it accounts between branches and branches between regions. It ignores
// errors, since a transaction that fails leaves the total as it was.
func (e *env) startTransfers() (stop func()) {
	random := rand.New(rand.NewPCG(1, 2))
	accounts, branches := e.db.Collection("accounts"), e.db.Collection("branches")
	transfer := func(ctx context.Context) (any, error) {
		payer, amount, branch := random.IntN(bankAccounts), 1+random.IntN(50), random.IntN(bankBranches)
		_, err := accounts.UpdateByID(ctx, payer, bson.M{"$inc": bson.M{"balance": -amount}, "$set": bson.M{"branch": branch}})
		if err != nil {
			return nil, err
		}
		if random.IntN(4) == 0 {
			_, err = branches.DeleteOne(ctx, bson.M{"_id": branch})
		} else {
			_, err = branches.UpdateByID(ctx, branch, bson.M{"$set": bson.M{"region": fmt.Sprint("region ", random.IntN(3))}}, options.UpdateOne().SetUpsert(true))
		}
		if err != nil {
			return nil, err
		}
		if _, err := e.db.Collection("transfers").InsertOne(ctx, bson.M{"payer": payer}); err != nil {
			return nil, err
		}
		return accounts.UpdateByID(ctx, random.IntN(bankAccounts), bson.M{"$inc": bson.M{"balance": amount}})
	}
	return e.repeat(10*time.Millisecond, func(ctx context.Context, _ int) {
		session, err := e.mongo.Client().StartSession()
		if err != nil {
			return
		}
		defer session.EndSession(ctx)
		_, _ = session.WithTransaction(ctx, transfer)
	})
}

// startAudits keeps reading the views. await waits for a few more audits, and fails the test if any so far was wrong.
func (e *env) startAudits() (await, stop func()) {
	want := fmt.Sprintf("%[1]d %[1]d %[1]d 0", bankAccounts*openingBalance)
	var count atomic.Int64
	var failure atomic.Pointer[string]
	stop = e.repeat(5*time.Millisecond, func(ctx context.Context, _ int) {
		var got string
		if err := e.pg.Pool().QueryRow(ctx, bankAudit).Scan(&got); err != nil {
			got = err.Error()
		}
		if got != want {
			failure.CompareAndSwap(nil, &got)
		}
		count.Add(1)
	})
	e.t.Cleanup(stop)
	return func() {
		e.t.Helper()
		enough := count.Load() + 3
		integration.Eventually(e.t, "more audits", func() error {
			if count.Load() < enough {
				return fmt.Errorf("there have been %d", count.Load())
			}
			return nil
		})
		if got := failure.Load(); got != nil {
			e.t.Fatalf("a reader saw the totals and wrong rows %q, want %q", *got, want)
		}
	}, stop
}
