package scenarios

import (
	"bytes"
	"fmt"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A test that interrupts a copy must keep the copy from finishing first. These helpers hold it.

// awaitCopied waits until a stream has copied n documents, and is still copying.
func (e *env) awaitCopied(stream string, n int64) {
	e.t.Helper()
	integration.Eventually(e.t, fmt.Sprintf("%s to copy %d documents", stream, n), func() error {
		s, err := pipeline.ReadStatus(e.t.Context(), stream, e.sink())
		if err == nil && (s.Copied < n || s.State != pipeline.StateCopying) {
			err = fmt.Errorf("it is %s, and has copied %d: %s", s.State, s.Copied, s.Runbook)
		}
		return err
	})
}

// wantUnfinishedCopy checks that a kill came before the end of a copy or a rebuild.
func (e *env) wantUnfinishedCopy() {
	e.t.Helper()
	if s := e.status(); len(s.Progress) == 0 {
		e.t.Fatalf("the copy finished before its process was killed: %+v", s)
	}
}

// holdCopiesAfter lets each stream in Postgres commit at least n copied documents, and then makes its next chunk
// wait for a lock until release is called. The ledger's tables must exist.
func (e *env) holdCopiesAfter(n int64) (release func()) {
	e.t.Helper()
	const lock = "43"
	e.sql(fmt.Sprintf(`
create or replace function hold_copy() returns trigger language plpgsql as $$
declare
    stored bigint = old.state::json #>> '{plan,copied}';
begin
    if stored >= %d and (new.state::json #>> '{plan,copied}')::bigint > stored then
        perform pg_advisory_xact_lock_shared(%s);
    end if;
    return new;
end $$;
drop trigger if exists hold_copy on tidemark.lanes;
create trigger hold_copy before update on tidemark.lanes for each row execute function hold_copy()`, n, lock))
	return e.holdLocks(`select pg_advisory_xact_lock(` + lock + `)`)
}

// endMarker is in the last document of a collection that holdEndOfCopy watches.
const endMarker = "the last document"

// insertEndMarker adds a document whose _id is above all that a test or its workload uses.
func (e *env) insertEndMarker(c *mongo.Collection) {
	e.t.Helper()
	e.insertInto(c.Name(), bson.M{"_id": 1 << 30, "n": 0, "note": endMarker})
}

// holdEndOfCopy returns a URL of MongoDB through which a copy of that many collections cannot finish. Each of them
// needs an end marker. The proxy holds back the reply with the marker of whichever collection is copied last.
func (e *env) holdEndOfCopy(collections int) (mongoURL string) {
	e.t.Helper()
	var mu sync.Mutex
	reached := map[string]bool{}
	isLast := func(namespace string) bool {
		mu.Lock()
		defer mu.Unlock()
		reached[namespace] = true
		return len(reached) == collections
	}
	link := e.linkToMongo()
	link.RewriteReplies(func(reply bson.Raw) bson.Raw {
		if bytes.Contains(reply, []byte(endMarker)) && isLast(reply.Lookup("cursor", "ns").StringValue()) {
			<-e.t.Context().Done()
		}
		return reply
	})
	return link.URL()
}
