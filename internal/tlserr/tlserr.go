// Package tlserr recognises the errors of a TLS handshake that one side has refused.
package tlserr

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
)

// IsUntrustedCertificate reports whether err comes from verifying a certificate, in crypto/tls or in a driver's own callback.
func IsUntrustedCertificate(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	return unverified || unknown || invalid
}

// IsRejection reports whether err says that one side did not accept the other's TLS.
func IsRejection(err error) bool {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	return IsUntrustedCertificate(err) || notTLS || (op != nil && op.Op == "remote error") // how crypto/tls reports an alert
}
