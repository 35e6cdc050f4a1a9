// Package avro writes and reads records in Confluent's framing: a zero byte, the id of a schema in a registry, and the
// Avro encoding of the key or the value.
//
// An Encoder converts a record of package format to BSON, and writes that with a version of the topic's subject that
// has room for every value (subject.go, write.go). If there is none, it registers one: the fixed schema of an envelope
// (envelopes.go), or the latest version with whatever a document lacks (grow.go). A Decoder goes the other way, from
// Avro through BSON (read.go) to the JSON that package format reads.
//
// The library twmb/avro parses, compares and prints schemas. Values go directly between BSON and Avro, because the
// library's way through Go maps would allocate for every field of every record.
package avro

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
)

const (
	// requestTimeout bounds a request to one URL, including the reading of its reply.
	requestTimeout = 10 * time.Second
	// maxCachedSchemas bounds the memory of a reader whose topics have very many schemas.
	maxCachedSchemas = 1000
	// maxReferences bounds the requests for the schemas that one schema refers to.
	maxReferences = 1000
)

// errUnusableSchema marks a schema that the registry has, but that is not valid Avro.
var errUnusableSchema = errors.New("its schema is not a valid Avro schema")

// Registry is a client of a schema registry. It is safe for concurrent use. Its methods make each request once, and
// leave retries to the stream.
type Registry struct {
	client   *sr.Client
	http     *http.Client
	name     string // for messages; it has the hosts and no login
	readOnly bool

	mu   sync.Mutex
	byID map[int]*schema
}

// NewRegistry returns a client, or an error if the configuration is invalid. It does no I/O.
func NewRegistry(config schemaregistry.Config) (*Registry, error) {
	addresses, err := ParseURLs(config.URL)
	if err != nil {
		return nil, fmt.Errorf("the schema registry's URL %w", err)
	}
	var urls, hosts []string
	username, password := config.Username, config.Password
	for _, address := range addresses {
		if config.TLS != nil && address.Scheme != "https" {
			return nil, errors.New("the schema registry has TLS settings, so its URL must begin with https://")
		}
		if address.User != nil && username == "" {
			username = address.User.Username()
			password, _ = address.User.Password()
		}
		address.User = nil // The client's errors quote the URL.
		urls, hosts = append(urls, address.String()), append(hosts, address.Host)
	}
	r := &Registry{name: "the schema registry at " + strings.Join(hosts, ", "), readOnly: config.ReadOnly, byID: map[int]*schema{}}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS, IdleConnTimeout: 30 * time.Second}
	r.http = &http.Client{Transport: transport, Timeout: requestTimeout}
	options := []sr.ClientOpt{sr.URLs(urls...), sr.HTTPClient(r.http), sr.UserAgent("tidemark")}
	if username != "" {
		options = append(options, sr.BasicAuth(username, password))
	}
	r.client, err = sr.NewClient(options...)
	return r, err
}

// ParseURLs parses schemaregistry.Config.URL. Its error completes a sentence about the URL, which it does not quote.
func ParseURLs(list string) (addresses []*url.URL, _ error) {
	for text := range strings.SplitSeq(list, ",") {
		address, err := url.Parse(strings.TrimSpace(text))
		if err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "" {
			return nil, errors.New("is not of the form http[s]://HOST[:PORT][/PATH]")
		}
		// An unescaped ?, # or / in a password would make the rest of the login a part of the address.
		if address.RawQuery != "" || address.Fragment != "" || strings.Contains(address.Path, "@") {
			return nil, errors.New("has a ?, a # or a misplaced @; give a login as username and password")
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// Close closes the idle connections. It does nothing on a nil Registry.
func (r *Registry) Close() {
	if r != nil {
		r.http.CloseIdleConnections()
	}
}

// Report adds the result of Check to a checkup. It does nothing on a nil Registry.
func (r *Registry) Report(ctx context.Context, c *pipeline.Checkup) {
	if r == nil {
		return
	}
	if text, err := r.Check(ctx); !c.Failed(err) {
		c.OK(text)
	}
}

// Check makes sure that the registry answers and accepts the login, and returns a sentence that says so.
func (r *Registry) Check(ctx context.Context) (string, error) {
	subjects, err := r.client.Subjects(ctx)
	if err != nil {
		return "", r.fault("list the subjects", err)
	}
	return fmt.Sprintf("%s answers; its subjects: %d", r.name, len(subjects)), nil
}

// schemaByID returns a fault, ErrUnknownSchema or errUnusableSchema.
func (r *Registry) schemaByID(ctx context.Context, id int) (*schema, error) {
	r.mu.Lock()
	found, cached := r.byID[id]
	r.mu.Unlock()
	if !cached {
		stored, err := r.client.SchemaByID(ctx, id)
		if isNotFound(err) {
			return nil, fmt.Errorf("%w: %s does not have the id %d", ErrUnknownSchema, r.name, id)
		}
		if err != nil {
			return nil, r.fault(fmt.Sprintf("read the schema %d", id), err)
		}
		found, err = r.parse(ctx, stored)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		if len(r.byID) >= maxCachedSchemas {
			clear(r.byID)
		}
		r.byID[id] = found
		r.mu.Unlock()
	}
	if found == nil {
		return nil, errUnusableSchema
	}
	return found, nil
}

// versionNumbers returns the numbers of a subject's versions, from the oldest to the newest.
func (r *Registry) versionNumbers(ctx context.Context, subject string) ([]int, error) {
	numbers, err := r.client.SubjectVersions(ctx, subject)
	if err != nil && !isNotFound(err) {
		return nil, r.fault("list the versions of "+subject, err)
	}
	slices.Sort(numbers)
	return numbers, nil
}

func (r *Registry) version(ctx context.Context, subject string, number int) (version, error) {
	stored, err := r.storedVersion(ctx, subject, number)
	if err != nil {
		return version{}, err
	}
	parsed, err := r.parse(ctx, stored.Schema)
	return version{number: number, id: stored.ID, schema: parsed}, err
}

func (r *Registry) storedVersion(ctx context.Context, subject string, number int) (sr.SubjectSchema, error) {
	stored, err := r.client.SchemaByVersion(ctx, subject, number)
	if err != nil {
		return stored, r.fault(fmt.Sprintf("read version %d of %s", number, subject), err)
	}
	heartbeat.From(ctx).Beat()
	return stored, nil
}

// parse fetches what a schema refers to. It returns nil and no error for a schema that is not valid Avro.
func (r *Registry) parse(ctx context.Context, stored sr.Schema) (*schema, error) {
	if stored.Schema == "" {
		return nil, r.fault("read a schema", errors.New("the reply has no schema"))
	}
	var cache avro.SchemaCache
	if err := r.loadReferences(ctx, stored.References, &cache, map[sr.SchemaReference]bool{}); err != nil {
		return nil, err
	}
	parsed, err := cache.Parse(stored.Schema, anyNames)
	if err != nil || stored.Type != sr.TypeAvro {
		return nil, nil //nolint:nilerr // The registry is working, so this is no fault.
	}
	return newSchema(parsed), nil
}

func (r *Registry) loadReferences(ctx context.Context, references []sr.SchemaReference, cache *avro.SchemaCache, seen map[sr.SchemaReference]bool) error {
	for _, reference := range references {
		if seen[reference] || len(seen) >= maxReferences {
			continue
		}
		seen[reference] = true
		stored, err := r.storedVersion(ctx, reference.Subject, reference.Version)
		if err != nil {
			return err
		}
		if err := r.loadReferences(ctx, stored.References, cache, seen); err != nil {
			return err
		}
		_, _ = cache.Parse(stored.Schema.Schema, anyNames) // If this fails, so does the schema that needs it.
	}
	return nil
}

// register returns the id of a subject's new version, or the reason why the registry refuses it.
func (r *Registry) register(ctx context.Context, subject, text string) (id int, refusal string, err error) {
	if r.readOnly {
		return 0, "schema_registry has register: false", nil
	}
	id, err = r.client.RegisterSchema(ctx, subject, sr.Schema{Schema: text}, -1, -1)
	if reply, ok := errors.AsType[*sr.ResponseError](err); ok {
		switch reply.StatusCode {
		case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
			return 0, fmt.Sprintf("%s refuses it with status %d: %.500q", r.name, reply.StatusCode, reply.Message), nil
		}
	}
	if err == nil && id <= 0 {
		err = errors.New("the reply has no id")
	}
	if err != nil {
		return 0, "", r.fault("register a version of "+subject, err)
	}
	return id, "", nil
}

// isNotFound tells the registry's own "not found" from that of a proxy or of a wrong path, which has no such code.
func isNotFound(err error) bool {
	reply, ok := errors.AsType[*sr.ResponseError](err)
	return ok && reply.StatusCode == http.StatusNotFound && reply.ErrorCode/100 == http.StatusNotFound
}

// fault leaves the body of a reply out, because a proxy's page may repeat the request with its login.
func (r *Registry) fault(action string, err error) *recovery.Fault {
	fault := &recovery.Fault{Cause: recovery.RegistryUnreachable}
	if reply, ok := errors.AsType[*sr.ResponseError](err); ok {
		err = fmt.Errorf("it answers with status %d (%s)", reply.StatusCode, http.StatusText(reply.StatusCode))
		switch reply.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			fault.Cause = recovery.RegistryRefused
		case http.StatusNotFound:
			fault.Remedy = "Check the path in schema_registry's url. It must lead to Confluent's API, which Apicurio has under /apis/ccompat/v6"
		}
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if tlserr.IsUntrustedCertificate(err) {
		fault.Remedy = "Set schema_registry's tls.ca_file to the authority that signed the registry's certificate, and use a host that the certificate names"
	}
	fault.Err = fmt.Errorf("%s: %s: %w", r.name, action, err)
	return fault
}
