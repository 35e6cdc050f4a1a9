package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestRepairReportsRowsThatStayWrong(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"under row-level security": aMissingPolicyIsNamed,
		"under triggers":           blockingTriggerIsNamed,
	})
}

// uncheckedSource does not implement Checker, so pipeline.Check checks only the sink.
type uncheckedSource struct{}

func (uncheckedSource) Feed(pipeline.Request) (pipeline.Feed, error) {
	return struct{ pipeline.Feed }{}, nil
}

// checkRemarks returns what `tidemark check` says about the sink.
func (r *harness) checkRemarks() (remarks string) {
	r.Helper()
	all, err := pipeline.Check(r.Context(), "unstarted", uncheckedSource{}, r.sink)
	r.must(err)
	for _, remark := range all {
		if remark.Subject == "sink" {
			remarks += fmt.Sprintf("%s: %s. %s\n", remark.Severity, remark.Text, remark.Remedy)
		}
	}
	return remarks
}

func (r *harness) wantUnrepaired(f pipeline.Findings, want string) {
	r.Helper()
	if got := strings.Join(f.Unrepaired.First, " "); got != want || f.Unrepaired.Count != int64(len(f.Unrepaired.First)) {
		r.Fatalf("unrepaired are %+v, want %q", f.Unrepaired, want)
	}
}

// otherUser returns a harness for a new user, who may write the tables that exist and does not own them.
func (r *harness) otherUser() (other *harness, user string, remove func()) {
	user = "writer_" + strings.ToLower(rand.Text())
	r.sql(fmt.Sprintf(`create role %s; grant usage on schema tidemark to %[1]s; grant all on all tables in schema tidemark, public to %[1]s`, user))
	config := r.pool.Config()
	config.ConnConfig.RuntimeParams["role"] = user
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(r.Context()), config)
	r.must(err)
	other = &harness{T: r.T, pool: pool}
	return other, user, func() {
		other.release()
		pool.Close()
		r.sql(fmt.Sprintf(`drop owned by %s; drop role %[1]s`, user))
	}
}

func aMissingPolicyIsNamed(owner *harness) {
	owner.must(owner.prepare(mirror(orders)))
	r, user, remove := owner.otherUser()
	defer remove()
	owner.sql(fmt.Sprintf(`alter table orders enable row level security; create policy reads on orders for select using (true);
create policy adds on orders for insert to %s with check (true); create policy changes on orders for update using (true);
create policy for_others on orders for delete to pg_monitor using (true)`, user))

	r.start(halting, mirror(orders))
	r.span(insert(1), insert(2))
	_, problem, _ := strings.Cut(r.checkRemarks(), `problem: the table "orders" has row-level security with no policy for delete by`)
	if warning := r.fit("orders", false).Warning; !strings.Contains(warning, "no policy for delete") {
		r.Fatalf("the stream's warning is %q", warning)
	}
	findings := r.compare(pipeline.WalkRepair, insert(1, "n", 1))
	r.wantFindings(findings, "extra 2; different 1")
	r.wantUnrepaired(findings, "2")

	_, remedy, _ := strings.Cut(problem, "Run: ")
	remedy, _, _ = strings.Cut(remedy, ";")
	owner.sql(remedy)
	r.wantUnrepaired(r.compare(pipeline.WalkRepair, insert(1, "n", 1)), "")
	r.want(`select id from orders`, "1")
	if remarks := r.checkRemarks(); strings.Contains(remarks, "row-level") {
		r.Fatal(remarks)
	}
	owner.sql(`create policy recent on orders as restrictive for delete using (n > 1)`)
	if remarks := r.checkRemarks(); !strings.Contains(remarks, "warning: row-level security may hide rows") {
		r.Fatal(remarks)
	}

	r.must(r.prepare(mirror(mapping.Spec{ID: orders.ID, Columns: []mapping.Column{wholeDoc}})))
	_, err := r.sink.Fit(r.Context(), "orders", true)
	owner.sql(strings.TrimPrefix(r.fault(err, recovery.SinkRefused).Remedy, "Have its owner run: "))
	r.fit("orders", true)
}

func blockingTriggerIsNamed(r *harness) {
	r.start(halting, mirror(orders))
	r.span(insert(1), insert(2), insert(3), insert(4), insert(7, "items", bson.A{"x"}))
	r.sql(`create function keep() returns trigger language plpgsql as $$ begin return null; end $$;
create trigger keep_deleted before delete on orders for each row when (old.id = 1) execute function keep();
create trigger keep_out before insert or update on orders for each row when (new.id in (3, 5)) execute function keep();
create rule keep_items as on delete to items do instead nothing`)
	remarks := r.checkRemarks()
	if !strings.Contains(remarks, `warning: the trigger keep_deleted on "orders" may keep a row`) || !strings.Contains(remarks, "the rule keep_items") {
		r.Fatal(remarks)
	}
	findings := r.compare(pipeline.WalkRepair, insert(3, "n", 3), insert(4, "n", 4), insert(5), insert(6))
	r.wantFindings(findings, "missing 5 6; extra 1 2 7; different 3 4")
	r.wantUnrepaired(findings, "1 3 5 7")
}
