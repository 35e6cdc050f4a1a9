package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
)

const wantTokenURL = "a URL that starts with https:// or http://"

var tokenURL = regexp.MustCompile(`^https?://[^/?#\s]`)

// SASLMechanisms lists the values of SASL.Mechanism.
var SASLMechanisms = []string{"plain", "scram-sha-256", "scram-sha-512", bearer.OAuth, bearer.MSKIAM}

// SASL holds the credentials for a Kafka cluster.
type SASL struct {
	Mechanism string

	// Username and Password are for PLAIN and SCRAM.
	Username string
	Password Secret
	// OAuth is for the mechanism oauthbearer.
	OAuth OAuth
	// Region is for the mechanism aws-msk-iam.
	Region string
}

// OAuth says where the mechanism oauthbearer gets its tokens.
type OAuth struct {
	TokenURL     Secret
	ClientID     string
	ClientSecret Secret
	Scopes       []string
	Extensions   map[string]string
	TLS          *TLS // for the token server; nil for the system's roots
}

func decodeSASL(f field) *SASL {
	s := new(SASL)
	// only makes a key belong to some mechanisms. If the mechanism itself is wrong, every key is allowed and none required.
	only := func(k key, mechanisms ...string) key {
		return key{
			name: k.name,
			present: func(f field) {
				if s.Mechanism == "" || slices.Contains(mechanisms, s.Mechanism) {
					k.present(f)
				} else {
					f.fail("is not for the mechanism "+s.Mechanism, "it only with "+orList(mechanisms))
				}
			},
			absent: func(f field) {
				if k.absent != nil && slices.Contains(mechanisms, s.Mechanism) {
					k.absent(f)
				}
			},
		}
	}
	withPassword := []string{"plain", "scram-sha-256", "scram-sha-512"}
	f.decode(
		required("mechanism", orList(SASLMechanisms), oneOf(&s.Mechanism, SASLMechanisms...)),
		only(required("username", "a name", func(f field) { s.Username = f.name() }), withPassword...),
		only(required("password", "a password", func(f field) { s.Password = f.password() }), withPassword...),
		only(required("token_url", wantTokenURL, func(f field) { s.OAuth.TokenURL = f.url(wantTokenURL, tokenURL) }), bearer.OAuth),
		only(required("client_id", "the client's id at the token server", func(f field) { s.OAuth.ClientID, _ = f.text("an id") }), bearer.OAuth),
		only(required("client_secret", "the client's secret", func(f field) { s.OAuth.ClientSecret = f.password() }), bearer.OAuth),
		only(optional("scopes", func(f field) { s.OAuth.Scopes = decodeScopes(f) }), bearer.OAuth),
		only(optional("extensions", func(f field) { s.OAuth.Extensions = decodeExtensions(f) }), bearer.OAuth),
		only(optional("tls", func(f field) { s.OAuth.TLS = decodeTLS(f) }), bearer.OAuth),
		only(required("region", "the cluster's AWS region", func(f field) { s.Region = f.checkedName(bearer.CheckRegion) }), bearer.MSKIAM),
	)
	return s
}

// decodeScopes also takes several scopes in one value, separated by spaces as in OAuth itself.
func decodeScopes(f field) (scopes []string) {
	const want = "a list of scopes"
	for _, item := range f.list(want, 0) {
		text, _ := item.text(want)
		scopes = append(scopes, strings.Fields(text)...)
	}
	return scopes
}

func decodeExtensions(f field) map[string]string {
	entries, _ := f.entries("a mapping such as {logicalCluster: lkc-1}")
	extensions := map[string]string{}
	for _, e := range entries {
		if value, ok := e.text("the extension's value"); ok && e.report(bearer.CheckExtension(e.key, value)) {
			extensions[e.key] = value
		}
	}
	return extensions
}
