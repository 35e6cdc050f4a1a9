package main

import "testing"

func TestAKnownPasswordGoesOnlyToItsOwnServer(t *testing.T) {
	const known = "postgres://app:p%40ss@db/shop?sslmode=require"
	for given, want := range map[string]string{
		"postgres://app@db:5432/other":         "postgres://app:p%40ss@db:5432/other",
		"postgres://app:own@db:5432/shop":      "",
		"postgres://app@db:5433/shop":          "",
		"postgres://app@other:5432/shop":       "",
		"postgres://app@db:5432/shop?host=one": "",
		"postgres://admin@db:5432/shop":        "",
		"host=db user=app":                     "",
	} {
		if want == "" {
			want = given
		}
		if got := withPasswordFrom(known, given); got != want {
			t.Errorf("%s became %s, want %s", given, got, want)
		}
	}
}
