package integration

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestKafkaAuthAdmitsOneUserWithNoRights(t *testing.T) {
	ownServers(t)
	k := StartKafka(t, Auth(), KafkaSetting("listener.name.secure.ssl.client.auth", "required"))
	login, topic := k.Login(), newTopic(t, k, 1)

	ca, err := os.ReadFile(login.CAFile)
	noError(t, err)
	cert, err := tls.LoadX509KeyPair(login.CertFile, login.KeyFile)
	noError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{cert}}
	config.RootCAs.AppendCertsFromPEM(ca)
	dial := func(m sasl.Mechanism) *kgo.Client {
		return dialKafka(t, login.Brokers, kgo.DialTLSConfig(config), kgo.SASL(m))
	}
	mechanisms := func(password string) []sasl.Mechanism {
		user := scram.Auth{User: login.User, Pass: password}
		return []sasl.Mechanism{
			plain.Auth{User: login.User, Pass: password}.AsMechanism(), user.AsSha256Mechanism(), user.AsSha512Mechanism(),
		}
	}
	write := func(m sasl.Mechanism) error {
		return dial(m).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(m.Name())}).FirstErr()
	}

	for _, m := range mechanisms("wrong") {
		if err := dial(m).Ping(t.Context()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("%s with a wrong password: %v", m.Name(), err)
		}
	}
	for _, m := range mechanisms(login.Password) {
		described, err := kadm.NewClient(dial(m)).Metadata(t.Context(), topic)
		if err == nil {
			err = described.Topics.Error()
		}
		if !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("%s with no ACL: %v", m.Name(), err)
		}
	}
	grant := kadm.NewACLs().Allow("User:" + login.User).Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite)
	_, err = kadm.NewClient(dialKafka(t, k.Brokers())).CreateACLs(t.Context(), grant)
	noError(t, err)
	for _, m := range mechanisms(login.Password) {
		Eventually(t, "a write under the ACL", func() error { return write(m) })
	}
	wantValues(t, k, topic, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
}
