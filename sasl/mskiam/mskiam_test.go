package mskiam_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sasl/mskiam"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func mustNew(t *testing.T, config mskiam.Config) sasl.Mechanism {
	t.Helper()
	mechanism, err := mskiam.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return mechanism
}

// logIn reads a stream's status over new connections.
func (a *fakeAWS) logIn(t *testing.T, mechanism sasl.Mechanism) error {
	sink := kafka.New(kafka.Config{Brokers: []string{a.broker}, SASL: mechanism})
	defer sink.Close()
	_, err := sink.Read(t.Context(), "s")
	return err
}

func TestSignatureIsValidAndTemporaryCredentialsAreRenewed(t *testing.T) {
	a := startAWS(t)
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", a.endpoint)
	mechanism := mustNew(t, mskiam.Config{Region: region})
	a.set(http.StatusOK, 10*time.Minute) // That is less than the life of a signature.
	token, err := mechanism.(*bearer.Mechanism).Provider.Fetch(t.Context())
	if err != nil || token.Life > 10*time.Minute {
		t.Fatalf("a token is used for %s, which is longer than its credentials last: %v", token.Life, err)
	}

	a.set(http.StatusOK, time.Second)
	used := map[string]bool{}
	integration.Eventually(t, "logins with three sets of credentials", func() error {
		if err := a.logIn(t, mechanism); err != nil {
			return err
		}
		used[a.lastKey()] = true
		if len(used) < 3 {
			return fmt.Errorf("only %v were used", used)
		}
		return nil
	})
}

func TestRewrittenCredentialsFileIsNoticed(t *testing.T) {
	a := startAWS(t)
	mechanism := mustNew(t, mskiam.Config{Region: region})
	for range 2 {
		a.revokeAll()
		keys := a.issue()
		write(t, a.credentialsFile, fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\naws_session_token=%s\n",
			keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken))
		if err := a.logIn(t, mechanism); err != nil || a.lastKey() != keys.AccessKeyID {
			t.Fatalf("got %v with %s, want a login with %s", err, a.lastKey(), keys.AccessKeyID)
		}
	}
}

func TestCachedCredentialsThatAreAboutToExpireAreReplaced(t *testing.T) {
	a := startAWS(t)
	cache := aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return a.issue(), nil }))
	a.set(http.StatusOK, 4*time.Minute)
	if _, err := cache.Retrieve(t.Context()); err != nil {
		t.Fatal(err)
	}
	a.set(http.StatusOK, time.Hour)
	if err := a.logIn(t, mustNew(t, mskiam.Config{Region: region, Credentials: cache})); err != nil || a.lastKey() != "KEY2" {
		t.Fatalf("got %v with %s", err, a.lastKey())
	}
}

func TestFailuresNameTheirCauseAndNoSecret(t *testing.T) {
	a := startAWS(t)
	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	want := func(region string, cause recovery.Cause, words string) {
		t.Helper()
		err := a.logIn(t, mustNew(t, mskiam.Config{Region: region}))
		if text := fmt.Sprint(err); recovery.Classify(err, "").Cause != cause || !strings.Contains(text, words) || strings.Contains(text, "s3cret") {
			t.Errorf("got %v, want %s and %q", err, cause, words)
		}
	}
	want(region, recovery.SinkRefused, "Give the process AWS credentials")

	write(t, a.configFile, "[default]\ncredential_process = echo SecretAccessKey s3cret\n")
	want(region, recovery.SinkRefused, "credential_process")
	write(t, a.configFile, "")

	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", a.endpoint)
	want("us-east-1", recovery.SinkRefused, "access denied. Check that region")
	a.set(http.StatusOK, -time.Hour)
	want(region, recovery.SinkRefused, "expired at")
	a.set(http.StatusForbidden, 0)
	want(region, recovery.SinkRefused, "no AWS credentials")
	a.set(http.StatusNotImplemented, 0) // The SDK would spend seconds on retries after a 503.
	want(region, recovery.SinkUnreachable, "no AWS credentials")

	if _, err := mskiam.New(mskiam.Config{Region: "Ireland"}); err == nil {
		t.Error("a region's name is not checked")
	}
}
