package oauthbearer

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"golang.org/x/oauth2"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/internal/tlserr"
)

const (
	outageRemedy      = "Check that the token server is running, and that token_url under sasl can be reached from here"
	urlRemedy         = "Check that token_url under sasl is the server's token endpoint, and not one that redirects"
	credentialsRemedy = "Check client_id and client_secret under sasl, and that the secret has not expired"
	grantRemedy       = "At the token server, allow this client the grant client_credentials"
	trustRemedy       = "Check tls under sasl: ca_file must have signed the token server's certificate, which must name its host, " +
		"and the server may require cert_file and key_file"
)

// remedies has the error codes of RFC 6749 that blame the request.
var remedies = map[string]string{
	"invalid_client":         credentialsRemedy,
	"invalid_grant":          credentialsRemedy,
	"access_denied":          credentialsRemedy,
	"unauthorized_client":    credentialsRemedy + ". " + grantRemedy,
	"unsupported_grant_type": grantRemedy,
	"invalid_scope":          "Check scopes under sasl",
	"invalid_request":        "Check token_url, client_id and scopes under sasl; some servers require a scope",
}

// explain replaces an error of package oauth2. Those quote the URL and the reply, and either may hold a secret.
func (s *tokenServer) explain(err error) *bearer.Error {
	if rejection, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return s.explainRejection(rejection)
	}
	failure, ok := errors.AsType[*url.Error](err)
	switch {
	case !ok: // A proxy's page about maintenance is such a reply, and so is one that was cut short.
		return &bearer.Error{Err: fmt.Errorf("the reply of the token server %s has no token", s.host), Remedy: urlRemedy, Outage: true}
	case tlserr.IsRejection(err):
		return &bearer.Error{Err: fmt.Errorf("TLS with the token server %s has failed: %w", s.host, failure.Err), Remedy: trustRemedy}
	}
	return &bearer.Error{Err: fmt.Errorf("no answer from the token server %s: %w", s.host, failure.Err), Remedy: outageRemedy, Outage: true}
}

func (s *tokenServer) explainRejection(rejection *oauth2.RetrieveError) *bearer.Error {
	status := rejection.Response.StatusCode
	answer := fmt.Sprintf("HTTP status %d", status)
	remedy, known := remedies[rejection.ErrorCode]
	switch {
	case bearer.IsOutageStatus(status), rejection.ErrorCode == "temporarily_unavailable", rejection.ErrorCode == "server_error":
		return &bearer.Error{Err: fmt.Errorf("the token server %s is unavailable (%s)", s.host, answer), Remedy: outageRemedy, Outage: true}
	case known:
		answer = rejection.ErrorCode + ", " + answer
	case status == http.StatusUnauthorized, status == http.StatusForbidden, rejection.ErrorCode != "":
		remedy = credentialsRemedy
	default:
		remedy = urlRemedy
	}
	return &bearer.Error{Err: fmt.Errorf("the token server %s has refused to issue a token for Kafka (%s)", s.host, answer), Remedy: remedy}
}
