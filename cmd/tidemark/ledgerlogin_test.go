package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/testing/fakelogin"
	"github.com/tidemark-cdc/tidemark/sasl/mskiam"
	"github.com/tidemark-cdc/tidemark/sasl/oauthbearer"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// useOnlyFakeAWSKeys leaves the AWS SDK no source of credentials but two variables, and turns instance metadata off.
func useOnlyFakeAWSKeys(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	empty := filepath.Join(t.TempDir(), "empty")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", empty)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", empty)
	t.Setenv("AWS_ACCESS_KEY_ID", "KEY")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
}

func TestCommandsLogInWithTokens(t *testing.T) {
	useOnlyFakeAWSKeys(t)
	tokens := fakelogin.StartTokenServer(t, time.Hour)
	values := map[string]string{
		"KAFKA_OAUTH_TOKEN_URL": tokens.URL, "KAFKA_OAUTH_CLIENT_ID": "app", "KAFKA_OAUTH_CLIENT_SECRET": fakelogin.ClientSecret,
		"KAFKA_OAUTH_SCOPES": "a b", "KAFKA_OAUTH_EXTENSIONS": "a=1, b=2", "AWS_REGION": "eu-west-1",
	}
	oauth, oauthErr := oauthbearer.New(oauthbearer.Config{
		TokenURL: tokens.URL, ClientID: "app", ClientSecret: "x", Scopes: []string{"a"}, Extensions: map[string]string{"a": "1"},
	})
	iam, iamErr := mskiam.New(mskiam.Config{Region: "eu-west-1"})
	if oauthErr != nil || iamErr != nil {
		t.Fatal(oauthErr, iamErr)
	}
	for _, c := range []struct {
		mechanism  sasl.Mechanism
		keys, want string
	}{
		{oauth, fmt.Sprintf("mechanism: oauthbearer, token_url: %q, client_id: app, client_secret: %q, extensions: {a: 1, b: 2}",
			tokens.URL, fakelogin.ClientSecret), "cdc map[a:1 b:2] eyJh"},
		{iam, "mechanism: aws-msk-iam, region: eu-west-1", "cdc map[] aHR0"}, // The token is a URL in base64.
	} {
		var seen atomic.Value
		broker := fakelogin.StartBroker(t, func(l fakelogin.Login) error {
			seen.Store(fmt.Sprint(l.ClientID, " ", l.Extensions, " ", l.Token[:4]))
			return nil
		})
		wantLogin := func(args ...string) {
			t.Helper()
			seen.Store("no login")
			var output strings.Builder
			code := execute(t.Context(), args, strings.NewReader(""), &output, &output)
			if got := seen.Load(); got != c.want {
				t.Errorf("tidemark %s: got %s and the exit code %d, want %s\n%s", args, got, code, c.want, &output)
			}
		}

		// This is the command that a Go program's stream prints when it halts.
		sink := kafka.New(kafka.Config{Brokers: []string{broker}, SASL: c.mechanism, ClientID: "cdc"})
		location := sink.Locate("s")
		sink.Close()
		for _, name := range regexp.MustCompile(`[A-Z_]{5,}`).FindAllString(location.Note, -1) {
			t.Setenv(name, values[name])
		}
		wantLogin(strings.Fields("status --stream s " + location.Flags)...)

		cluster := fmt.Sprintf("{kafka: {brokers: %q, client_id: cdc, sasl: {%s}}}", broker, c.keys)
		for _, text := range []string{
			`{name: s, source: {mongodb: {url: "mongodb://127.0.0.1:1"}}, sinks: {a: ` + cluster + "}}",
			"{name: s, source: " + cluster + `, sinks: {a: {kafka: {brokers: "127.0.0.1:1"}}}}`,
		} {
			path := filepath.Join(t.TempDir(), "tidemark.yaml")
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			wantLogin("status", "-c", path)
		}
	}
}
