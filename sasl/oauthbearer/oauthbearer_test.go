package oauthbearer_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/internal/testing/fakelogin"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sasl/oauthbearer"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func configFor(url string) oauthbearer.Config {
	return oauthbearer.Config{TokenURL: url, ClientID: "app", ClientSecret: fakelogin.ClientSecret}
}

func mustNew(t *testing.T, config oauthbearer.Config) sasl.Mechanism {
	t.Helper()
	mechanism, err := oauthbearer.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return mechanism
}

// logIn reads a stream's status over new connections.
func logIn(t *testing.T, broker string, mechanism sasl.Mechanism) error {
	sink := kafka.New(kafka.Config{Brokers: []string{broker}, SASL: mechanism, ClientID: "orders-cdc"})
	defer sink.Close()
	_, err := sink.Read(t.Context(), "s")
	return err
}

func acceptAll(fakelogin.Login) error { return nil }

func serve(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			t.Error("a redirect was followed")
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/token?key=s3cret"
}

func TestBrokerGetsTheScopesTheExtensionsAndTheClientID(t *testing.T) {
	tokens := fakelogin.StartTokenServer(t, time.Hour)
	broker := fakelogin.StartBroker(t, func(l fakelogin.Login) error {
		claims, err := base64.RawURLEncoding.DecodeString(strings.Split(l.Token, ".")[1])
		got := fmt.Sprint(l.ClientID, " ", l.Extensions, " ", string(claims))
		if !strings.HasPrefix(got, `orders-cdc map[identityPoolId:pool-1 logicalCluster:lkc-1] {"sub":"app","scope":"a b"`) {
			return errors.New(got)
		}
		return err
	})
	config := configFor(tokens.URL)
	config.Scopes, config.Extensions = []string{"a", "b"}, map[string]string{"logicalCluster": "lkc-1", "identityPoolId": "pool-1"}
	mechanism := mustNew(t, config)
	if err := errors.Join(logIn(t, broker, mechanism), logIn(t, broker, mechanism)); err != nil || tokens.Issued() != 1 {
		t.Fatalf("got %v with %d tokens", err, tokens.Issued())
	}
	if printed := fmt.Sprintf("%+v %#v", mechanism, mechanism); strings.Contains(printed, "s3cret") || strings.Contains(printed, fakelogin.TokenPrefix) {
		t.Errorf("a secret shows in %s", printed)
	}
}

func TestRevokedTokenIsReplacedWithoutAnError(t *testing.T) {
	var revoked atomic.Pointer[string]
	broker := fakelogin.StartBroker(t, func(l fakelogin.Login) error {
		if !revoked.CompareAndSwap(nil, &l.Token) && *revoked.Load() == l.Token {
			return errors.New("revoked")
		}
		return nil
	})
	tokens := fakelogin.StartTokenServer(t, time.Hour)
	mechanism := mustNew(t, configFor(tokens.URL))
	if err := errors.Join(logIn(t, broker, mechanism), logIn(t, broker, mechanism)); err != nil || tokens.Issued() != 2 {
		t.Fatalf("got %v with %d tokens", err, tokens.Issued())
	}
}

func TestFailuresNameTheirCauseAndNoSecret(t *testing.T) {
	tokens := fakelogin.StartTokenServer(t, time.Hour)
	wrongSecret := configFor(tokens.URL)
	wrongSecret.ClientSecret = "another s3cret"
	secure := httptest.NewUnstartedServer(tokens)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	broker := fakelogin.StartBroker(t, func(l fakelogin.Login) error { return errors.New("wrong audience in " + l.Token) })

	for _, c := range []struct {
		config oauthbearer.Config
		cause  recovery.Cause
		words  string
	}{
		{wrongSecret, recovery.SinkRefused, "(invalid_client, HTTP status 401). Check client_id and client_secret"},
		{configFor(tokens.URL), recovery.SinkRefused, "wrong audience in [hidden]. The token server has issued the token"},
		{configFor(secure.URL), recovery.SinkRefused, "Check tls under sasl"},
		{configFor(serve(t, 400, `{"error":"invalid_scope"}`)), recovery.SinkRefused, "Check scopes"},
		{configFor(serve(t, 400, `{"error":"s3cret"}`)), recovery.SinkRefused, "Check client_id"},
		{configFor(serve(t, 404, "no s3cret here")), recovery.SinkRefused, "token_url"},
		{configFor(serve(t, 307, "")), recovery.SinkRefused, "redirects"},
		{configFor(serve(t, 503, "s3cret")), recovery.SinkUnreachable, "is unavailable (HTTP status 503)"},
		{configFor(serve(t, 429, `{"error":"access_denied"}`)), recovery.SinkUnreachable, "is unavailable"},
		{configFor(serve(t, 200, "<html>s3cret")), recovery.SinkUnreachable, "has no token"},
		{configFor("http://app:s3cret@127.0.0.1:1/token?key=s3cret"), recovery.SinkUnreachable, "no answer from the token server 127.0.0.1:1"},
	} {
		err := logIn(t, broker, mustNew(t, c.config))
		text := fmt.Sprint(err)
		if recovery.Classify(err, "").Cause != c.cause || !strings.Contains(text, c.words) {
			t.Errorf("got %v, want %s and %q", err, c.cause, c.words)
		}
		if strings.Contains(text, "s3cret") || strings.Contains(text, fakelogin.TokenPrefix) {
			t.Errorf("a secret shows in: %v", err)
		}
	}

	trusting := configFor(secure.URL)
	trusting.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.TLS.RootCAs.AddCert(secure.Certificate())
	if err := logIn(t, fakelogin.StartBroker(t, acceptAll), mustNew(t, trusting)); err != nil {
		t.Error(err)
	}
}

func TestLifeComesFromTheReplyOrElseFromTheToken(t *testing.T) {
	jwt := fakelogin.TokenPrefix + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(5*time.Hour).Unix())) + "."
	for reply, want := range map[string]time.Duration{
		`{"access_token":"` + jwt + `","expires_in":7200}`: 2 * time.Hour,
		`{"access_token":"` + jwt + `"}`:                   5 * time.Hour,
		`{"access_token":"opaque"}`:                        time.Minute,
	} {
		token, err := mustNew(t, configFor(serve(t, 200, reply))).(*bearer.Mechanism).Provider.Fetch(t.Context())
		if err != nil || token.Life > want || token.Life < want*9/10 {
			t.Errorf("%s: got %s and %v, want %s", reply, token.Life, err, want)
		}
	}
}

func TestMistakesInTheConfigAreRejected(t *testing.T) {
	for name, edit := range map[string]func(*oauthbearer.Config){
		"no scheme":         func(c *oauthbearer.Config) { c.TokenURL = "app:s3cret@127.0.0.1:1" },
		"no secret":         func(c *oauthbearer.Config) { c.ClientSecret = "" },
		"a reserved name":   func(c *oauthbearer.Config) { c.Extensions = map[string]string{"auth": "x"} },
		"a separator in it": func(c *oauthbearer.Config) { c.Extensions = map[string]string{"a": "x\x01b=y"} },
	} {
		config := configFor("http://127.0.0.1:1")
		edit(&config)
		if _, err := oauthbearer.New(config); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
