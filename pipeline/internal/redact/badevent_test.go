package redact

import (
	"errors"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestBadEventNamesTheKindAndNothingOfTheDocument(t *testing.T) {
	const event = "the insert of _id alice in shop.orders at 1,2 cannot be applied: write the table orders: "
	for message, want := range map[string]string{
		`field "n" holds "alice" (string), which column "n" (integer) cannot take: it is not a number in JSON's syntax`:            `column "n" (integer) cannot take a value of type string, because it is not a number`,
		`field "m.alice" holds 1 (double), which column "b" (boolean) of "items" cannot take: alice`:                               `column "b" (boolean) of "items" cannot take a value of type double`,
		`field "n" holds " (x), which column "alice" (y) cannot take: " (string), which column "n" (uuid) cannot take: not a UUID`: `column "n" (uuid) cannot take a value of type string`,
		`ERROR: null value in column "n" of relation "orders" violates not-null constraint (SQLSTATE 23502)`:                       `column "n" is not null, and has no value (SQLSTATE 23502)`,
		`ERROR: duplicate key value violates unique constraint "by_mail" (SQLSTATE 23505): Key (mail)=(alice)`:                     `a row violates a unique key, "by_mail" (SQLSTATE 23505)`,
		`ERROR: null value in column "alice" (SQLSTATE P0001)`:                                                                     `a trigger or a function raises an error (SQLSTATE P0001)`,
		`alice is unlucky`: "",
	} {
		if got := BadEvent(event + message); got != want {
			t.Errorf("%s\n is described as %q\n want %q", message, got, want)
		}
		runbook := Runbook(&recovery.Fault{Cause: recovery.BadEvent, Err: errors.New(event + message)})
		if strings.Contains(runbook, "alice") || !strings.Contains(runbook, "in the table orders") || !strings.Contains(runbook, want) {
			t.Errorf("the runbook is %s", runbook)
		}
	}
}
