// Package fakelogin has local stand-ins for the servers of a login with a token: an OAuth 2.0 token server, and a
// Kafka broker whose check of the token a test supplies.
package fakelogin

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"
)

// ClientSecret is the only secret that a TokenServer accepts. Its punctuation must be escaped on the way.
const ClientSecret = "the client's s3cret+/="

// TokenPrefix begins every token. It is the header of an unsigned JWT.
const TokenPrefix = "eyJhbGciOiJub25lIn0."

// TokenServer issues unsigned JWTs, which a test's Kafka accepts. Their subject is the client's id.
type TokenServer struct {
	URL  string
	life time.Duration

	mu     sync.Mutex
	down   bool
	issued int
	grace  time.Duration
}

// StartTokenServer starts a server whose tokens last for a whole number of seconds.
func StartTokenServer(t testing.TB, life time.Duration) *TokenServer {
	s := &TokenServer{life: life}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.URL = server.URL + "/token"
	return s
}

// SetDown makes the server answer every request with the status 503, or ends that.
func (s *TokenServer) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// SetGrace makes new tokens stay valid for that much longer than the reply says.
func (s *TokenServer) SetGrace(grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grace = grace
}

// Issued returns the number of tokens so far.
func (s *TokenServer) Issued() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.issued
}

func (s *TokenServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	id, escaped, _ := r.BasicAuth()
	secret, _ := url.QueryUnescape(escaped) // A malformed secret is a wrong one.
	switch {
	case s.down:
		w.WriteHeader(http.StatusServiceUnavailable)
	case secret != ClientSecret: // Some real servers repeat what they were sent, too.
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, "wrong secret "+secret+r.PostFormValue("client_secret"))
	case r.PostFormValue("grant_type") != "client_credentials":
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error":"unsupported_grant_type"}`)
	default:
		s.issued++
		expiry := float64(time.Now().Add(s.life+s.grace).UnixMilli()) / 1000
		claims := fmt.Appendf(nil, `{"sub":%q,"scope":%q,"exp":%.3f,"jti":"%d"}`, id, r.PostFormValue("scope"), expiry, s.issued)
		fmt.Fprintf(w, `{"access_token":"%s%s.","token_type":"Bearer","expires_in":%d}`,
			TokenPrefix, base64.RawURLEncoding.EncodeToString(claims), int(s.life.Seconds()))
	}
}
