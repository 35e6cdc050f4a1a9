package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	caFile         = "ca.pem"
	serverFile     = "server.pem" // the key, then the certificate
	clientCertFile = "client.pem"
	clientKeyFile  = "client.key"

	certificateLife = 30 * 24 * time.Hour
)

// identity is a certificate with its key.
type identity struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

// writeCertificates makes an authority, and from it one certificate for a server
// on loopback and one for a client.
func writeCertificates(dir string) error {
	ca, err := issue("tidemark test CA", nil, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	if err != nil {
		return err
	}
	server, serverErr := issue("server", ca, &x509.Certificate{
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}, // members are each other's clients
	})
	client, clientErr := issue("client", ca, &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err := errors.Join(serverErr, clientErr); err != nil {
		return err
	}
	write := func(name string, text []byte) error { return os.WriteFile(filepath.Join(dir, name), text, 0o600) }
	return errors.Join(
		write(caFile, ca.certPEM),
		write(serverFile, slices.Concat(server.keyPEM, server.certPEM)),
		write(clientCertFile, client.certPEM),
		write(clientKeyFile, client.keyPEM),
	)
}

// issue completes cert and signs it, with its own key if issuer is nil.
func issue(name string, issuer *identity, cert *x509.Certificate) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert.Subject = pkix.Name{CommonName: name}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(certificateLife)
	id := &identity{cert: cert, key: key}
	if issuer == nil {
		issuer = id
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, cert, issuer.cert, key.Public(), issuer.key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	id.certPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	id.keyPEM = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return id, errors.Join(certErr, keyErr)
}
