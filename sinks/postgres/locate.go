package postgres

import (
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Locate implements pipeline.Locator. It gives the URL of the pool's database, without the password.
func (s *Sink) Locate(string) pipeline.Location {
	config := s.pool.Config()
	location := pipeline.Location{Flags: "--postgres " + shell.Quote(publicURL(&config.ConnConfig.Config, config.ConnString()))}
	if config.ConnConfig.Password != "" || config.BeforeConnect != nil { // BeforeConnect usually fetches a password
		location.Note = "For the tidemark command, set PGPASSWORD to the password, or POSTGRES_URL to a URL of this server that has it"
	}
	return location
}

// publicURL builds a URL from the settings that are known not to be secret. The program may have changed them after
// it parsed connString, so that gives only what the settings no longer show.
func publicURL(config *pgconn.Config, connString string) string {
	servers := append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
	u, query := url.URL{Scheme: "postgres", User: url.User(config.User), Path: "/" + config.Database}, url.Values{}
	var hosts []string
	for _, server := range servers {
		hosts = append(hosts, net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port))))
	}
	if network, _ := pgconn.NetworkAddress(config.Host, config.Port); network == "unix" {
		query.Set("host", config.Host)
		query.Set("port", strconv.Itoa(int(config.Port)))
	} else {
		u.Host = strings.Join(slices.Compact(hosts), ",")
	}
	switch tls := config.TLSConfig; {
	case slices.ContainsFunc(servers, func(server *pgconn.FallbackConfig) bool { return server.TLSConfig == nil }):
	case !tls.InsecureSkipVerify:
		query.Set("sslmode", "verify-full")
	case tls.VerifyPeerCertificate != nil:
		query.Set("sslmode", "verify-ca")
	default:
		query.Set("sslmode", "require")
	}
	if given, err := url.Parse(connString); err == nil && given.Scheme != "" {
		for _, key := range []string{"sslrootcert", "sslcert", "sslkey", "target_session_attrs"} {
			if value := given.Query().Get(key); value != "" {
				query.Set(key, value)
			}
		}
	}
	u.RawQuery = query.Encode()
	return u.String()
}
