package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const oauthKeys = "mechanism: oauthbearer, token_url: 'https://id.example/token?k=SECRET', client_id: app, client_secret: SECRET"

func TestLoginsWithTokensAreRead(t *testing.T) {
	for keys, want := range map[string]SASL{
		"mechanism: aws-msk-iam, region: us-gov-west-1": {Mechanism: "aws-msk-iam", Region: "us-gov-west-1"},
		oauthKeys + ", scopes: [a, b c], extensions: {logicalCluster: lkc-1}, tls: {ca_file: ca.pem}": {Mechanism: "oauthbearer", OAuth: OAuth{
			TokenURL: "https://id.example/token?k=SECRET", ClientID: "app", ClientSecret: "SECRET",
			Scopes: []string{"a", "b", "c"}, Extensions: map[string]string{"logicalCluster": "lkc-1"}, TLS: &TLS{CAFile: "ca.pem"},
		}},
	} {
		got := mustParse(t, withKafka("sasl: {"+keys+"}")).Sinks[0].Kafka.SASL
		if diff := cmp.Diff(&want, got); diff != "" || strings.Contains(fmt.Sprintf("%+v", got), "SECRET") {
			t.Errorf("%s gave %+v: %s", keys, got, diff)
		}
	}
}

func TestLoginMistakesAreNamedWithTheirLine(t *testing.T) {
	for keys, want := range map[string]string{
		"mechanism: oauthbearer":                      "token_url: is missing",
		"mechanism: aws-msk-iam":                      "region: is missing",
		"mechanism: aws-msk-iam, region: Ireland":     "region: the region must be",
		"mechanism: plain, username: u":               "password: is missing",
		"mechanism: plain, client_secret: SECRET":     "client_secret: is not for the mechanism plain; expected it only with oauthbearer",
		oauthKeys + ", password: SECRET":              "password: is not for the mechanism oauthbearer",
		oauthKeys + ", extensions: {pool_id: p}":      "extensions.pool_id: an extension's name",
		strings.Replace(oauthKeys, "https://", "", 1): "token_url: has an unknown form",
	} {
		_, err := Parse("f", []byte(withKafka("sasl: {"+keys+"}")), func(string) (string, bool) { return "", false })
		if text := fmt.Sprint(err); !strings.Contains(text, "f:10: ") || !strings.Contains(text, ".sasl."+want) || strings.Contains(text, "SECRET") {
			t.Errorf("%s\ngave %v, want %s", keys, err, want)
		}
	}
}
