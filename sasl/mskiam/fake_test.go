package mskiam_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/tidemark-cdc/tidemark/internal/testing/fakelogin"
)

const region = "eu-west-1"

// fakeAWS issues temporary credentials as a container's endpoint does, and checks logins as MSK is documented to.
type fakeAWS struct {
	broker, endpoint string
	// configFile and credentialsFile are the SDK's, and start empty.
	configFile, credentialsFile string

	mu       sync.Mutex
	life     time.Duration // of new credentials
	status   int           // of the endpoint
	issued   map[string]aws.Credentials
	lastUsed string // the access key of the last login that was accepted
}

// startAWS also leaves the SDK's default chain no source of credentials, and turns its use of instance metadata off.
func startAWS(t *testing.T) *fakeAWS {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	dir := t.TempDir()
	a := &fakeAWS{
		configFile: filepath.Join(dir, "config"), credentialsFile: filepath.Join(dir, "credentials"),
		life: time.Hour, status: http.StatusOK, issued: map[string]aws.Credentials{},
	}
	write(t, a.configFile, "")
	write(t, a.credentialsFile, "")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", a.configFile)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", a.credentialsFile)

	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.endpoint, a.broker = server.URL, fakelogin.StartBroker(t, a.checkLogin)
	return a
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (a *fakeAWS) set(status int, life time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.status, a.life = status, life
}

func (a *fakeAWS) issue() aws.Credentials {
	a.mu.Lock()
	defer a.mu.Unlock()
	n := len(a.issued) + 1
	keys := aws.Credentials{
		AccessKeyID: fmt.Sprint("KEY", n), SecretAccessKey: fmt.Sprint("s3cret", n), SessionToken: fmt.Sprint("s3cret/session+", n),
		CanExpire: true, Expires: time.Now().Add(a.life),
	}
	a.issued[keys.AccessKeyID] = keys
	return keys
}

func (a *fakeAWS) revokeAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id := range a.issued {
		a.issued[id] = aws.Credentials{}
	}
}

func (a *fakeAWS) lastKey() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lastUsed
}

func (a *fakeAWS) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	a.mu.Lock()
	status := a.status
	a.mu.Unlock()
	w.WriteHeader(status)
	if status == http.StatusOK {
		keys := a.issue()
		fmt.Fprintf(w, `{"AccessKeyId":%q,"SecretAccessKey":%q,"Token":%q,"Expiration":%q}`,
			keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken, keys.Expires.Format(time.RFC3339Nano))
	}
}

// checkLogin accepts a presigned request for kafka-cluster:Connect, under credentials that are still valid.
func (a *fakeAWS) checkLogin(login fakelogin.Login) error {
	text, err := base64.RawURLEncoding.DecodeString(login.Token)
	if err != nil {
		return err
	}
	request, err := url.Parse(string(text))
	if err != nil {
		return err
	}
	query := request.Query()
	id, _, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	a.mu.Lock()
	defer a.mu.Unlock()
	switch keys := a.issued[id]; {
	case time.Now().After(keys.Expires) || query.Get("X-Amz-Security-Token") != keys.SessionToken:
		return errors.New("the credentials have expired")
	case query.Get("Action") != "kafka-cluster:Connect" || query.Get("X-Amz-Signature") != signature(query, keys.SecretAccessKey):
		return errors.New("access denied")
	}
	a.lastUsed = id
	return nil
}

// signature computes Signature Version 4 without the SDK, for this region and for the service kafka-cluster.
func signature(query url.Values, secret string) string {
	signed := url.Values{}
	for name, values := range query {
		if name != "X-Amz-Signature" && name != "User-Agent" {
			signed[name] = values
		}
	}
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	canonical := strings.Join([]string{"GET", "/", signed.Encode(), "host:kafka." + region + ".amazonaws.com\n", "host", hash("")}, "\n")
	stamp := query.Get("X-Amz-Date")
	day, _, _ := strings.Cut(stamp, "T")
	scope := []string{day, region, "kafka-cluster", "aws4_request"}
	toSign := strings.Join([]string{"AWS4-HMAC-SHA256", stamp, strings.Join(scope, "/"), hash(canonical)}, "\n")

	key := []byte("AWS4" + secret)
	for _, part := range append(scope, toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key)
}
