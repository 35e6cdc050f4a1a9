package connect

import (
	"strings"
	"testing"
)

func TestBadURLsAreRejectedWithoutShowingThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"://u:SECRET/SECRET@127.0.0.1/db":                  "%2F",
		"://u:SECRET@SECRET@127.0.0.1/db":                  "%40",
		"://u:SECRET?SECRET@127.0.0.1/db":                  "%3F",
		"://u:SECRET#SECRET@127.0.0.1/db":                  "%23",
		"://u:SECRET%zzSECRET@127.0.0.1/db":                "%25",
		"://u:SECRET@127.0.0.1:port/db":                    "cannot be used",
		"://u@127.0.0.1:port/db?password=SECRET&SECRET":    "cannot be used",
		"://u:SECRET@127.0.0.1:port/db?sslpassword=SECRET": "cannot be used",
	} {
		_, mongoErr := MongoDB("mongodb" + url)
		_, postgresErr := Postgres(t.Context(), "postgres"+url, 1)
		for _, err := range []error{mongoErr, postgresErr} {
			if err == nil || strings.Contains(err.Error(), "SECRET") || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q and no password", url, err, want)
			}
		}
	}
	_, err := Postgres(t.Context(), "host=127.0.0.1 password = 'SECRET SECRET", 1)
	if err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("an unclosed quote gave %v", err)
	}
}

func TestValidURLsAreAccepted(t *testing.T) {
	for _, url := range []string{
		"postgres://u:p%40ss%2F@127.0.0.1:1/db", "postgres://127.0.0.1:1/db?user=me@server", "host=127.0.0.1 port=1 password='a://b@c@d'",
	} {
		pool, err := Postgres(t.Context(), url, 40)
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		if got := pool.Config().MaxConns; got <= 40 {
			t.Errorf("%s: %d connections for 40 lanes", url, got)
		}
		pool.Close()
	}
}

func FuzzPasswordStaysOutOfWhatIsShown(f *testing.F) {
	f.Add("a/b", "c?d=e")
	f.Add("", "@")
	f.Fuzz(func(t *testing.T, before, after string) {
		if public, ok := withoutSecrets("postgres://u:" + before + "SECRET" + after + "@127.0.0.1/db"); ok && strings.Contains(public, "SECRET") {
			t.Fatalf("%q would be shown", public)
		}
	})
}
