package main

import (
	"strings"
	"testing"
)

func TestInitWritesOutOnlyURLsWithoutSecrets(t *testing.T) {
	for url, literal := range map[string]bool{
		"mongodb://a:1,b:2/?replicaSet=rs0":                         true,
		"postgres://app@db:5432/shop?sslmode=require":               true,
		"host=db user=app":                                          true,
		"mongodb://app:pw@a/":                                       false,
		"postgres://app:p/w@db/shop":                                false,
		"postgres://db/shop?password=pw":                            false,
		"postgres://db/shop?pass%77ord=pw":                          false,
		"host=db sslpassword = 'p w'":                               false,
		"host=db oauth_client_secret=pw":                            false,
		"mongodb://a/?tlsCertificateKeyFilePassword=pw":             false,
		"mongodb://a/?authMechanismProperties=AWS_SESSION_TOKEN:pw": false,
	} {
		if got := urlForFile(url, "V"); (got.Literal == url) != literal || (got.Variable == "V") == literal {
			t.Errorf("%s became %+v", url, got)
		}
	}
}

func TestInitChoosesItsSinksByTheFlags(t *testing.T) {
	for flags, want := range map[*initFlags]string{
		{}:                                  "${POSTGRES_URL} ",
		{kafka: "a:1, b:2"}:                 `"" a:1 b:2`,
		{postgres: "host=db", kafka: "a:1"}: `"host=db" a:1`,
	} {
		flags.mongodb, flags.database = "mongodb://127.0.0.1:1", "shop"
		s, err := flags.servers(t.Context())
		if got := s.Postgres.String() + " " + strings.Join(s.Brokers, " "); err != nil || got != want {
			t.Errorf("%+v gave %s, %v", flags, got, err)
		}
	}
}

func TestInitNamesTheFlagAtFaultAndNoPassword(t *testing.T) {
	t.Setenv("MONGODB_URL", "")
	const good = "--mongodb mongodb://app:SECRET@127.0.0.1:1/?serverSelectionTimeoutMS=1 --database shop "
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"--database shop", 2, "--mongodb URL"},
		{"mongodb://app:SECRET@127.0.0.1:1", 2, "only flags"},
		{good + "--mongodb mongodb://app:SECRET@x@127.0.0.1:1", 2, "--mongodb: "},
		{good + "--database mongodb://app:SECRET@127.0.0.1:1", 2, "--database: "},
		{good + "--postgres mysql://app:SECRET@127.0.0.1:1", 2, "--postgres: "},
		{good + "--kafka SASL_SSL://app:SECRET@127.0.0.1:1", 2, "--kafka: "},
		{good + "--collections a,mongodb://app:SECRET@127.0.0.1:1", 2, "--collections: "},
		{good + "--relational --kafka 127.0.0.1:1", 2, "needs --postgres"},
		{good, 1, "Check that MongoDB is running"},
	} {
		var stdout, stderr strings.Builder
		code := execute(t.Context(), strings.Fields("init "+tc.args), strings.NewReader(""), &stdout, &stderr)
		if got := stderr.String(); code != tc.code || stdout.Len() > 0 || !strings.Contains(got, tc.want) || strings.Contains(got, "SECRET") {
			t.Errorf("init %s: exit %d\n%s%s", tc.args, code, &stdout, got)
		}
	}
}

func TestInitFromAConnectorExitsByWhatIsLeft(t *testing.T) {
	const connector = "connector.class=MongoSourceConnector\nconnection.uri=mongodb://app:SECRET@db\ndatabase=shop\n"
	for _, tc := range []struct {
		args, input    string
		code           int
		stdout, stderr string
	}{
		{"-", connector, 0, "brokers: ${KAFKA_BROKERS}", "Export MONGODB_URL"},
		{"- --kafka a:1 --mongodb mongodb://app:SECRET@db", connector, 0, "brokers: a:1", "assumes JsonConverter"},
		{"-", connector + "made.up=SECRET", 3, "format: mongo-kafka", "Not carried over: made.up: "},
		{"-", "password=SECRET", 2, "", "no connector.class"},
		{"- --database shop", connector, 2, "", "give only"},
		{"- --worker SECRET", connector, 2, "", "--worker: the file cannot be read"},
		{`{"password":"SECRET"}`, "", 2, "", "--from-connector: the file cannot be read"},
	} {
		var stdout, stderr strings.Builder
		code := execute(t.Context(), strings.Fields("init --from-connector "+tc.args), strings.NewReader(tc.input), &stdout, &stderr)
		printsFile := strings.Contains(stdout.String(), tc.stdout) && (stdout.Len() > 0) == (tc.stdout != "")
		if code != tc.code || !printsFile || !strings.Contains(stderr.String(), tc.stderr) || strings.Contains(stdout.String()+stderr.String(), "SECRET") {
			t.Errorf("%s: exit %d\n%s%s", tc.args, code, &stdout, &stderr)
		}
	}
}
