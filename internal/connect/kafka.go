package connect

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

// Kafka returns the TLS configuration and the SASL mechanism for a cluster. Each is nil if its argument is nil.
func Kafka(files *config.TLS, login *config.SASL) (*tls.Config, sasl.Mechanism, error) {
	tlsConf, err := tlsConfig(files)
	if err != nil {
		return nil, nil, fmt.Errorf("kafka.tls: %w", err)
	}
	mechanism, err := saslMechanism(login)
	if err != nil {
		return nil, nil, fmt.Errorf("kafka.sasl: %w", err)
	}
	return tlsConf, mechanism, nil
}

func tlsConfig(files *config.TLS) (*tls.Config, error) {
	if files == nil {
		return nil, nil
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	if files.CAFile != "" {
		pem, err := readPEM("ca_file", files.CAFile)
		if err != nil {
			return nil, err
		}
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New("ca_file contains no PEM certificate in UTF-8, or in UTF-16 with a byte order mark; " +
				"`keytool -list -rfc -keystore FILE` prints those of a Java keystore in that form")
		}
	}
	if files.CertFile != "" {
		cert, certErr := readPEM("cert_file", files.CertFile)
		key, keyErr := readPEM("key_file", files.KeyFile)
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file must be a PEM certificate and its unencrypted key: %w", err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}

// readPEM omits the path from its error, because people paste the key itself in place of the path.
func readPEM(key, path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", key, errors.Unwrap(err))
	}
	return textfile.Decode(data), nil
}
