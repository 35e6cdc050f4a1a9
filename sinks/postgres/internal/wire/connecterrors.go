package wire

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const oldestVersion = 14

// These are the SQLSTATE codes with which a server refuses a connection for lack of room, or for one of its options.
const (
	codeTooManyConnections = "53300"
	codeUnknownOption      = "42704"
	codeInvalidOption      = "22023"
	codeMalformedOption    = "42601"
	codeFixedOption        = "55P02"
)

// checkServer refuses a server that speaks the protocol but lacks what the ledger needs. It sends nothing.
func (c *Connection) checkServer() error {
	pg := c.Conn.Conn().PgConn()
	remedy := fmt.Sprintf("Use Postgres %d or later", oldestVersion)
	if pg.ParameterStatus("crdb_version") != "" {
		return Refused(errors.New("the server is CockroachDB, which is not supported"), remedy)
	}
	var major int
	if _, err := fmt.Sscanf(pg.ParameterStatus("server_version"), "%d", &major); err == nil && major < oldestVersion {
		return Refused(fmt.Errorf("the server is Postgres %d, which is not supported", major), remedy)
	}
	return nil
}

// connectFault gives a cause and a remedy to a failure to get a connection.
func connectFault(err error) error {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		return fault
	}
	fault := &recovery.Fault{Cause: recovery.SinkFailed, Err: fmt.Errorf("connect to Postgres: %w", err)}
	switch code := Code(err); {
	case Class(err) == classAuthorization:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Check the user and password in the Postgres URL, and that pg_hba.conf lets them in"
	case code == codeNoDatabase:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Create that database, or correct its name in the Postgres URL"
	case code == CodeNoPrivilege:
		fault.Cause, fault.Remedy = recovery.SinkRefused, "Grant the user CONNECT on that database, and the right to set each option of the Postgres URL"
	case code == codeUnknownOption, code == codeInvalidOption, code == codeMalformedOption, code == codeFixedOption:
		fault.Cause, fault.Remedy = recovery.Misconfigured, "Correct that option in the Postgres URL, or remove it. "+adviceOnOptions
	case code == codeTooManyConnections:
		fault.Remedy = "Close other connections, or raise max_connections or the limit of the role or the database"
	case code == codeProtocol: // PgBouncer uses this code for every failure, even a temporary one
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check the user, password and database in the Postgres URL, its options, and the pooler's log"
	case tlserr.IsUntrustedCertificate(err):
		fault.Cause, fault.Err = recovery.SinkRefused, fmt.Errorf("the certificate of Postgres is not trusted: %w", err)
		fault.Remedy = "Set sslrootcert in the Postgres URL to the CA that signed it. It must also be in date, and name the host"
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		fault.Cause, fault.Err = recovery.SinkUnreachable, fmt.Errorf("the Postgres URL leads to a standby or another read-only server: %w", err)
		fault.Remedy = RemedyPrimary + "; during a failover, the stream continues by itself"
	case code == "":
		fault.Cause, fault.Remedy = recovery.SinkUnreachable, "Check that Postgres is running, and the host, port and sslmode in its URL"
	}
	return fault
}

const adviceOnOptions = "Options of other drivers do not work here: write search_path=NAME for schema or currentSchema, " +
	"and leave out pgbouncer, since PgBouncer needs no setting"
