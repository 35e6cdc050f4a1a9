package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/lookalike"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// A command that is sent just as the driver first hears from a server can miss that event, and then waits for the
	// next heartbeat. With the default of ten seconds, a server that is up would be reported as unreachable.
	mongoHeartbeat = 2 * time.Second
	// The driver makes two connections at a time, and by default waits 30 seconds for each one that gets no answer.
	mongoConnectTimeout = 10 * time.Second
	lookupTimeout       = 5 * time.Second
)

// ErrLookup is wrapped by the error for a mongodb+srv:// URL whose name DNS has not resolved. That may be an outage, and
// not a mistake in the URL.
var ErrLookup = errors.New("the servers' addresses cannot be looked up in DNS")

// MongoDB returns a client. It does not wait for a connection, but it looks up the name in a mongodb+srv:// URL.
func MongoDB(url string) (*mongo.Client, error) {
	return parse(url, func(url string) (*mongo.Client, error) {
		settings := mongoSettings(url)
		if settings.Validate() != nil {
			// The driver has one error for a failed lookup and for a malformed URL.
			if err := lookUpServers(url); err != nil {
				return nil, err
			}
			settings = mongoSettings(url) // DNS may have failed only for a moment
		}
		// The driver would not even connect to the older versions of these services, and could not say why.
		for _, host := range settings.Hosts {
			if service := lookalike.ByAddress(host); service != "" {
				return nil, lookalike.Fault(service)
			}
		}
		return mongo.Connect(settings)
	})
}

// mongoSettings sets no limit on the connections, because each stream keeps one busy while it waits for changes.
func mongoSettings(url string) *options.ClientOptions {
	return options.Client().SetAppName(applicationName).SetHeartbeatInterval(mongoHeartbeat).SetConnectTimeout(mongoConnectTimeout).
		SetMaxPoolSize(0).ApplyURI(url)
}

// lookUpServers returns a fault if text is a mongodb+srv:// URL with one host, whose SRV records cannot be looked up.
func lookUpServers(text string) error {
	u, _ := url.Parse(text) // it is nil after an error
	if u == nil || u.Scheme != "mongodb+srv" || u.Host == "" || strings.ContainsAny(u.Host, ":,") {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	_, _, err := net.DefaultResolver.LookupSRV(ctx, cmp.Or(u.Query().Get("srvServiceName"), "mongodb"), "tcp", u.Host)
	if err == nil {
		return nil
	}
	return &recovery.Fault{Cause: recovery.SourceUnreachable, Err: fmt.Errorf("%w: %w", ErrLookup, err),
		Remedy: "Check the host in the URL and this machine's DNS, and start again"}
}
