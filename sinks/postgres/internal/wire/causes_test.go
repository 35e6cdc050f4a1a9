package wire

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// A server reaches these limits only after billions of transactions or gigabytes of notifications.
func TestLimitsOfTheServerAreNoBadEvents(t *testing.T) {
	for file, bad := range map[string]bool{"varsup.c": false, "multixact.c": false, "async.c": false, "indextuple.c": true, "jsonb.c": true} {
		if err := Wrap("write", &pgconn.PgError{Code: "54000", File: file}); IsBadEvent(err) != bad || isOutage(err) == bad {
			t.Errorf("54000 from %s: a bad event is %t, want %t", file, IsBadEvent(err), bad)
		}
	}
}
