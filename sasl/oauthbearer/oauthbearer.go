// Package oauthbearer logs in to Kafka with tokens from an OAuth 2.0 server, by the client credentials grant.
//
// Give the result of [New] to a Kafka sink or source as Config.SASL. Tokens are renewed while the stream runs.
package oauthbearer

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
)

// assumedLife is the life of a token that does not say when it expires.
const assumedLife = time.Minute

// Config says where to get tokens. TokenURL, ClientID and ClientSecret are required.
type Config struct {
	// TokenURL is the token endpoint. It starts with https:// or http://.
	TokenURL string
	// ClientID and ClientSecret identify the client to the token server.
	ClientID, ClientSecret string
	// Scopes are asked for with each token.
	Scopes []string
	// Extensions are sent to the broker with the token. Confluent Cloud needs logicalCluster and identityPoolId.
	Extensions map[string]string
	// TLS is for the token server, and not for the brokers. With nil, the system's roots are trusted.
	TLS *tls.Config
}

// New returns the mechanism OAUTHBEARER. It does no I/O. Sinks and sources may share the mechanism, and then its tokens.
func New(config Config) (sasl.Mechanism, error) {
	endpoint, err := url.Parse(config.TokenURL)
	if err != nil || (endpoint.Scheme != "https" && endpoint.Scheme != "http") || endpoint.Hostname() == "" {
		return nil, errors.New("the token server's URL must start with https:// or http:// and a host") // The URL may hold a secret.
	}
	if config.ClientID == "" || config.ClientSecret == "" {
		return nil, errors.New("the token server needs a client id and a client secret")
	}
	for name, value := range config.Extensions {
		if err := bearer.CheckExtension(name, value); err != nil {
			return nil, err
		}
	}
	server := &tokenServer{
		host: endpoint.Host,
		grant: &clientcredentials.Config{
			TokenURL: config.TokenURL, ClientID: config.ClientID, ClientSecret: config.ClientSecret, Scopes: slices.Clone(config.Scopes),
		},
		client: &http.Client{
			// Requests are minutes apart, and a firewall may have forgotten an idle connection by then.
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS.Clone(), DisableKeepAlives: true},
			// A redirect could take the secret to another host.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	return bearer.New(bearer.Provider{
		Name: bearer.OAuth, Variables: config.variables(), Fetch: server.fetch, Extensions: maps.Clone(config.Extensions),
		RejectedRemedy: "The token server has issued the token, so check that the broker trusts that server, and that scopes and " +
			"extensions under sasl are what the broker expects; its log has the reason",
	}), nil
}

// variables returns those that the tidemark command needs for the same login.
func (c Config) variables() []string {
	names := []string{bearer.TokenURLVariable, bearer.ClientIDVariable, bearer.ClientSecretVariable}
	if len(c.Scopes) > 0 {
		names = append(names, bearer.ScopesVariable)
	}
	if len(c.Extensions) > 0 {
		names = append(names, bearer.ExtensionsVariable)
	}
	if c.TLS != nil && c.TLS.RootCAs != nil {
		names = append(names, bearer.CAFileVariable)
	}
	return names
}

type tokenServer struct {
	host   string // all of the URL that messages show
	grant  *clientcredentials.Config
	client *http.Client
}

func (s *tokenServer) fetch(ctx context.Context) (bearer.Token, error) {
	token, err := s.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, s.client))
	if err != nil {
		return bearer.Token{}, s.explain(err)
	}
	return bearer.Token{Value: token.AccessToken, Life: lifeOf(token)}, nil
}

// lifeOf prefers the reply's expires_in, which does not depend on the server's clock, to the token's own expiry.
func lifeOf(token *oauth2.Token) time.Duration {
	for _, expiry := range []time.Time{token.Expiry, jwtExpiry(token.AccessToken)} {
		if life := time.Until(expiry); life > 0 {
			return life
		}
	}
	return assumedLife
}

// jwtExpiry returns a time in the past unless the token is a JWT with the claim exp. The broker checks the signature.
func jwtExpiry(token string) time.Time {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct {
		Expiry float64 `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil {
		return time.Time{}
	}
	return time.Unix(int64(claims.Expiry), 0)
}
