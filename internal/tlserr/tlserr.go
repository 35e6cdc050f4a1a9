// Package tlserr recognises a server's certificate that a client would not accept.
package tlserr

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
)

// IsUntrustedCertificate reports whether err comes from verifying a certificate, in crypto/tls or in a driver's own callback.
func IsUntrustedCertificate(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	return unverified || unknown || invalid
}
