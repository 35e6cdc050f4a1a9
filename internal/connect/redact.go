package connect

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

var errCredentials = errors.New("the URL cannot be read, and is not shown because it may hold a password; " +
	"in a user name, a password or an option, write @ : / ? # % as %40 %3A %2F %3F %23 %25")

// secretOption matches from an option that carries a secret to the end, since a secret that is
// badly escaped has no end that can be known.
var secretOption = regexp.MustCompile(`(?is)[?&\s]?\w*(password|authMechanismProperties)\s*=.*`)

// parse reads a URL with a library's parser. Those quote what they cannot read, and take part of a
// badly escaped password for a host, which they then look up and name in errors. So such a URL is
// refused first, and the only parser's error that is shown is one about the URL without its secrets.
func parse[T any](url string, parser func(string) (T, error)) (T, error) {
	var none T
	public, ok := withoutSecrets(url)
	if !ok {
		return none, errCredentials
	}
	parsed, err := parser(url)
	if err == nil {
		return parsed, nil
	}
	if _, err := parser(public); err != nil {
		return none, fmt.Errorf("the URL cannot be used: %w", err)
	}
	return none, errCredentials
}

// otherSecret matches a password before the hosts, however badly escaped, and options for tokens.
var otherSecret = regexp.MustCompile(`(?is)://.*:.*@|(secret|token)\s*=`)

// MayHoldSecret reports whether a connection string has a password or a token, or might.
func MayHoldSecret(text string) bool {
	unescaped, err := url.PathUnescape(text) // an option's name may be escaped too
	return err != nil || otherSecret.MatchString(unescaped) || secretOption.MatchString(unescaped)
}

// withoutSecrets reports false if it cannot tell where the password ends.
func withoutSecrets(url string) (string, bool) {
	if scheme, rest, isURL := strings.Cut(url, "://"); isURL && !strings.ContainsAny(scheme, " =") {
		authority, tail := rest, ""
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			authority, tail = rest[:end], rest[end:]
		}
		switch ats := strings.Count(authority, "@"); {
		case ats > 1, strayAt(authority, tail):
			return "", false
		case ats == 1:
			_, hosts, _ := strings.Cut(authority, "@")
			url = scheme + "://user:hidden@" + hosts + tail
		}
	}
	return secretOption.ReplaceAllString(url, ""), true
}

// optionWithAt matches a URL's tail whose only @ is in a user's name, as some hosts require.
var optionWithAt = regexp.MustCompile(`^/[^?@]*\?([^@]*&)?user=[^&@]*@[^/@]*$`)

// strayAt reports whether an @ after the hosts may be the one that ends a password. It cannot be if
// nothing before it could start one.
func strayAt(authority, tail string) bool {
	return strings.Contains(tail, "@") && strings.Contains(authority, ":") && !optionWithAt.MatchString(tail)
}
