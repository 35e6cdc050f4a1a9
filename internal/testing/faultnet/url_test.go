package faultnet

import (
	"regexp"
	"strings"
	"testing"
)

// A link dials nothing until a client connects, so these need no server. The
// faults are tested on real ones, in package integration.
func TestLinkURL(t *testing.T) {
	postgres := func(url string) (*Link, error) {
		l, err := NewPostgres(url)
		if err != nil {
			return nil, err
		}
		return l.Link, nil
	}
	linkAddress := regexp.MustCompile(`127\.0\.0\.1:\d{4,5}`)
	for _, c := range []struct {
		open      func(string) (*Link, error)
		url, want string // want is empty for a refusal
	}{
		{NewMongoDB, "mongodb://u:secret%40@localhost,[::1]:2/db?replicaSet=rs", "mongodb://u:secret%40@LINK,LINK/db?replicaSet=rs"},
		{NewMongoDB, "mongodb://localhost:1", "mongodb://LINK/"},
		{NewMongoDB, "mongodb://u:secret@localhost/?TLS=true", ""},
		{NewMongoDB, "mongodb+srv://u:secret@localhost/", ""},
		{postgres, "postgres://u:secret@localhost/db?sslmode=require&options=-c%20a%3Db", "postgres://u:secret@LINK/db?options=-c%20a%3Db&sslmode=disable"},
		{postgres, "postgresql:///db?host=localhost&port=1", "postgresql://LINK/db?sslmode=disable"},
		{postgres, "host=localhost password=secret", ""},
		{postgres, "postgres://u:secret@localhost:port/", ""},
	} {
		link, err := c.open(c.url)
		if err != nil {
			if c.want != "" || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s: %v", c.url, err)
			}
			continue
		}
		if got := linkAddress.ReplaceAllString(link.URL(), "LINK"); got != c.want {
			t.Errorf("%s became %q, want %q", c.url, got, c.want)
		}
		link.Close()
	}
}
