// Package connect creates the binary's MongoDB, Postgres and Kafka clients from its configuration. Its errors never
// contain a password.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	applicationName = "tidemark"
	// Besides one connection for each lane, a stream needs these to read and update its ledger.
	spareConnections = 2

	// A pool that many sinks share has room for sharedLanes lanes of one sink, and for sharedSpare connections besides. The
	// sinks take turns, so it fills only if many of them are slow or blocked at once.
	sharedLanes, sharedSpare = 16, 24
	// sharedIdleTime is how soon a shared pool closes the connections that a burst of work has left.
	sharedIdleTime = 10 * time.Second
)

// Postgres returns a pool for a sink with that many lanes. It does not connect yet.
func Postgres(ctx context.Context, url string, lanes int) (*pgxpool.Pool, error) {
	config, err := parse(url, pgxpool.ParseConfig)
	if err != nil {
		return nil, err
	}
	return newPool(ctx, config, lanes)
}

// SharedLanes rounds a sink's lanes up, so that most sinks with the URL ask SharedPostgres for the same pool.
func SharedLanes(url string, lanes int) int {
	if strings.Contains(url, "pool_max_conns") { // that limit is raised only as far as the sink needs
		return lanes
	}
	return max(lanes, sharedLanes)
}

// SharedPostgres returns a pool for any number of sinks with up to that many lanes. The URL's own settings come first.
func SharedPostgres(ctx context.Context, url string, lanes int) (*pgxpool.Pool, error) {
	config, err := parse(url, pgxpool.ParseConfig)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = int32(lanes + sharedSpare)
	}
	if !strings.Contains(url, "pool_max_conn_idle_time") {
		config.MaxConnIdleTime, config.HealthCheckPeriod = sharedIdleTime, min(config.HealthCheckPeriod, sharedIdleTime/2)
	}
	return newPool(ctx, config, lanes)
}

func newPool(ctx context.Context, config *pgxpool.Config, lanes int) (*pgxpool.Pool, error) {
	config.MaxConns = max(config.MaxConns, int32(lanes+spareConnections))
	config.PingTimeout = cmp.Or(config.PingTimeout, limits.PostgresConnectTimeout)
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, limits.PostgresConnectTimeout)
	params := config.ConnConfig.RuntimeParams
	params["application_name"] = cmp.Or(params["application_name"], applicationName)
	params["client_encoding"] = "UTF8" // the default is the database's encoding
	return pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
}

var errCredentials = errors.New("the URL cannot be read, and is not shown because it may contain a password; " +
	"in a user name, a password or an option, write @ : / ? # % as %40 %3A %2F %3F %23 %25")

// secretOption matches from an option that carries a secret to the end of the URL, because there is no way to tell
// where a badly escaped secret ends.
var secretOption = regexp.MustCompile(`(?is)[?&\s]?\w*(password|authMechanismProperties)\s*=.*`)

// parse reads a URL with a library's parser, and keeps the password out of the error. The parsers quote what they
// cannot read. They also mistake part of a badly escaped password for a host, which they then look up and name in
// errors. So such a URL is rejected first, and a parser's error is shown only if it is about the URL with its secrets
// removed.
func parse[T any](url string, parser func(string) (T, error)) (none T, _ error) {
	public, ok := withoutSecrets(url)
	if !ok {
		return none, errCredentials
	}
	parsed, err := parser(url)
	if _, isFault := errors.AsType[*recovery.Fault](err); err == nil || isFault { // a fault names only the host
		return parsed, err
	}
	if _, err := parser(public); err != nil {
		return none, fmt.Errorf("the URL cannot be used: %w", err)
	}
	return none, errCredentials
}

// otherSecret matches a password before the hosts, even a badly escaped one, and the options that carry tokens.
var otherSecret = regexp.MustCompile(`(?is)://.*:.*@|(secret|token)\s*=`)

// MayHoldSecret reports whether a connection string might contain a password or a token.
func MayHoldSecret(text string) bool {
	unescaped, err := url.PathUnescape(text) // an option's name may be escaped too
	return err != nil || otherSecret.MatchString(unescaped) || secretOption.MatchString(unescaped)
}

// withoutSecrets returns the URL with its secrets removed, or false if it cannot tell where the password ends.
func withoutSecrets(url string) (string, bool) {
	if scheme, rest, isURL := strings.Cut(url, "://"); isURL && !strings.ContainsAny(scheme, " =") {
		authority, tail := rest, ""
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			authority, tail = rest[:end], rest[end:]
		}
		switch ats := strings.Count(authority, "@"); {
		case ats > 1, ambiguousAt(authority, tail):
			return "", false
		case ats == 1:
			_, hosts, _ := strings.Cut(authority, "@")
			url = scheme + "://user:hidden@" + hosts + tail
		}
	}
	return secretOption.ReplaceAllString(url, ""), true
}

// optionWithAt matches the part of a URL after the hosts if its only @ is in the user option, as some providers
// require.
var optionWithAt = regexp.MustCompile(`^/[^?@]*\?([^@]*&)?user=[^&@]*@[^/@]*$`)

// ambiguousAt reports whether an @ after the hosts could be the end of a badly escaped password. It cannot be if there
// is no colon before it, which would start the password.
func ambiguousAt(authority, tail string) bool {
	return strings.Contains(tail, "@") && strings.Contains(authority, ":") && !optionWithAt.MatchString(tail)
}
