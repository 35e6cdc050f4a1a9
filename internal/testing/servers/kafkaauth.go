package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	kafkaUser       = "tidemark"
	scramIterations = 4096 // the fewest that Kafka takes
)

// KafkaLogin has the credentials of an ordinary user, who starts with no ACLs.
type KafkaLogin struct {
	// Brokers speak TLS, and then SASL PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, or OAUTHBEARER with an unsigned JWT of the scope kafka.
	Brokers        []string
	User, Password string
	// CAFile verifies the brokers. CertFile and KeyFile are a client's
	// certificate, which the brokers ask for but do not require. All are PEM.
	CAFile, CertFile, KeyFile string
}

// Login returns nil for a cluster that was started without Auth.
func (k *Kafka) Login() *KafkaLogin { return k.login }

func (k *Kafka) newLogin() (*KafkaLogin, error) {
	login := &KafkaLogin{
		User: kafkaUser, Password: rand.Text(),
		CAFile: k.dir.Path(caFile), CertFile: k.dir.Path(clientCertFile), KeyFile: k.dir.Path(clientKeyFile),
	}
	for _, b := range k.brokers {
		login.Brokers = append(login.Brokers, address(b.ports.secure))
	}
	return login, writeCertificates(k.dir.Path())
}

// secure adds the TLS listener and the authorizer to a broker's settings.
func (k *Kafka) secure(b *broker, settings map[string]string) {
	const (
		modules = "org.apache.kafka.common.security."
		scram   = modules + "scram.ScramLoginModule required;"
	)
	listener := ",SECURE://" + address(b.ports.secure)
	settings["listeners"] += listener
	settings["advertised.listeners"] += listener
	maps.Copy(settings, map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS", // whoever comes in by a plaintext listener

		"ssl.keystore.type":                    "PEM",
		"ssl.keystore.location":                k.dir.Path(serverFile),
		"ssl.truststore.type":                  "PEM",
		"ssl.truststore.location":              k.login.CAFile,
		"listener.name.secure.ssl.client.auth": "requested",

		"sasl.enabled.mechanisms":                             "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
		"listener.name.secure.scram-sha-256.sasl.jaas.config": scram,
		"listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
		"listener.name.secure.plain.sasl.jaas.config": fmt.Sprintf(
			"%splain.PlainLoginModule required user_%s=%q;", modules, k.login.User, k.login.Password),
		// Kafka's default validator takes unsigned tokens, and checks their subject, scope and expiry.
		"listener.name.secure.oauthbearer.sasl.jaas.config": modules +
			`oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";`,
	})
}

func (k *Kafka) addSCRAMUser(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Brokers()...))
	if err != nil {
		return err
	}
	defer client.Close()
	// One request may name a user only once.
	mechanisms := []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512}
	for _, mechanism := range mechanisms {
		altered, err := kadm.NewClient(client).AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{
			User: k.login.User, Password: k.login.Password, Mechanism: mechanism, Iterations: scramIterations,
		}})
		if err == nil {
			err = altered.Error()
		}
		if err != nil {
			return fmt.Errorf("add a %s user to Kafka: %w", mechanism, err)
		}
	}
	// The controller answers before the brokers have heard.
	return poll(ctx, "every broker to know the SCRAM user", func(ctx context.Context) error {
		for _, b := range client.SeedBrokers() {
			users, err := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest().RequestWith(ctx, b)
			if err != nil {
				return err
			}
			if len(users.Results) == 0 || len(users.Results[0].CredentialInfos) < len(mechanisms) {
				return fmt.Errorf("one knows only %v", users.Results)
			}
		}
		return nil
	})
}
