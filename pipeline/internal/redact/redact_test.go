package redact

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestRunbookHasOnlyTheCodeOfAPostgresError(t *testing.T) {
	for _, cause := range safeCauses {
		for _, code := range []string{"42501", "25006", "23503", "P0001"} {
			pgErr := &pgconn.PgError{Severity: "ERROR", Code: code, Message: "alice may not"}
			err := errors.Join(fmt.Errorf("empty a column: %w", pgErr), errors.New("nor may alice's sister"))
			got := Runbook(&recovery.Fault{Cause: cause, Err: err, Remedy: "Drop it"})
			if strings.Contains(got, "alice") || !strings.HasPrefix(got, "empty a column: SQLSTATE "+code) || !strings.Contains(got, "Drop it") {
				t.Errorf("%s: %s", cause, got)
			}
		}
	}
}

func TestRunbookSaysWhyPostgresRefusesALogin(t *testing.T) {
	pgErr := &pgconn.PgError{Severity: "FATAL", Code: "28P01", Message: "password authentication failed"}
	fault := &recovery.Fault{Cause: recovery.SinkRefused, Err: fmt.Errorf("connect to Postgres: %w", pgErr)}
	if got := Runbook(fault); got != fault.Error() {
		t.Errorf("the redacted runbook is %s", got)
	}
}

func TestPositionKeepsOnlyATimeOrAnOffset(t *testing.T) {
	for whole, want := range map[string]string{
		"1:826B33A1C2000000012B0429616C696365:3": "1:826B33A1C200000001…:3",
		"0:826B33A1C200000001:0":                 "0:826B33A1C200000001:0",
		"0:000000000000002A:0":                   "0:000000000000002A:0",
	} {
		var p checkpoint.Position
		if err := p.UnmarshalText([]byte(whole)); err != nil {
			t.Fatal(err)
		}
		if got := Position(p); got != want {
			t.Errorf("%s is redacted as %s, want %s", whole, got, want)
		}
	}
}
