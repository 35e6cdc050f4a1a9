package wire

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func connectFault(err error) error {
	fault := &recovery.Fault{Cause: recovery.SinkFailed, Err: fmt.Errorf("connect to Postgres: %w", err)}
	switch code := Code(err); {
	case Class(err) == classAuthorization:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Check the user and password in the Postgres URL, and that pg_hba.conf lets them in"
	case code == codeNoDatabase:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Create that database, or correct its name in the Postgres URL"
	case code == CodeNoPrivilege:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Grant the user CONNECT on that database"
	case code == codeProtocol: // PgBouncer uses this code for every failure, even a temporary one
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check the user, password and database in the Postgres URL, and the pooler's log"
	case tlserr.IsUntrustedCertificate(err):
		fault.Cause, fault.Err = recovery.SinkRefused, fmt.Errorf("the certificate of Postgres is not trusted: %w", err)
		fault.Remedy = "Set sslrootcert in the Postgres URL to the CA that signed it. It must also be in date, and name the host"
	case code == "":
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check that Postgres is running, and the host, port and sslmode in its URL"
	}
	return fault
}
