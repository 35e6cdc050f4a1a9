// Package mskiam logs in to Amazon MSK with IAM credentials.
//
// Give the result of [New] to a Kafka sink or source as Config.SASL, together with Config.TLS, which MSK requires.
// Credentials are renewed while the stream runs.
package mskiam

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go/logging"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
)

const (
	// Cached credentials with less than this left are fetched again, because MSK rejects those that are about to expire.
	minCredentialsLife = 5 * time.Minute

	credentialsRemedy = "Give the process AWS credentials: a role for its instance, task or pod, AWS_PROFILE, or AWS_ACCESS_KEY_ID and " +
		"AWS_SECRET_ACCESS_KEY. If it has some, check that their source is running and accepts this process"
)

// Config says how to sign the login. Only Region is required.
type Config struct {
	// Region is the cluster's, such as eu-west-1.
	Region string
	// Credentials is nil for the AWS SDK's default chain. That chain is read again for each token, so it notices a
	// credentials file that has been rewritten.
	Credentials aws.CredentialsProvider
}

// New returns a mechanism that sends a signed request as the token of OAUTHBEARER. It does no I/O.
func New(config Config) (sasl.Mechanism, error) {
	if err := bearer.CheckRegion(config.Region); err != nil {
		return nil, err
	}
	return bearer.New(bearer.Provider{
		Name: bearer.MSKIAM, Variables: []string{bearer.RegionVariable}, Fetch: config.sign,
		RejectedRemedy: "Check that region under sasl is the cluster's, that the IAM policy of these credentials allows " +
			"kafka-cluster:Connect on the cluster, and that this machine's clock is right",
	}), nil
}

// sign returns a token, which is valid until its signature or its credentials expire.
func (c Config) sign(ctx context.Context) (bearer.Token, error) {
	keys, err := c.retrieve(ctx)
	if err != nil {
		return bearer.Token{}, explain(err)
	}
	value, expiryMillis, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, c.Region, credentials.StaticCredentialsProvider{Value: keys})
	if err != nil {
		return bearer.Token{}, explain(err)
	}
	life := time.Until(time.UnixMilli(expiryMillis))
	if keys.CanExpire {
		life = min(life, time.Until(keys.Expires))
	}
	if life <= 0 {
		return bearer.Token{}, &bearer.Error{
			Err:    fmt.Errorf("the AWS credentials for the login to Kafka expired at %s", keys.Expires.UTC().Format(time.RFC3339)),
			Remedy: "Check that whatever supplies the credentials renews them, and that this machine's clock is right",
		}
	}
	return bearer.Token{Value: value, Life: life}, nil
}

func (c Config) retrieve(ctx context.Context) (aws.Credentials, error) {
	if c.Credentials == nil {
		defaults, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(c.Region), awsconfig.WithLogger(logging.Nop{}))
		if err != nil {
			return aws.Credentials{}, err
		}
		return defaults.Credentials.Retrieve(ctx)
	}
	keys, err := c.Credentials.Retrieve(ctx)
	cache, cached := c.Credentials.(*aws.CredentialsCache)
	if err == nil && cached && keys.CanExpire && time.Until(keys.Expires) < minCredentialsLife {
		cache.Invalidate()
		return cache.Retrieve(ctx)
	}
	return keys, err
}

// httpError is an error of the SDK for a server's reply.
type httpError interface {
	error
	HTTPStatusCode() int
}

func explain(err error) *bearer.Error {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok { // It quotes the command's output, keys included.
		err = errors.New("the profile's credential_process has failed, or has printed something other than credentials")
	}
	_, unanswered := errors.AsType[*net.OpError](err)
	reply, answered := errors.AsType[httpError](err)
	return &bearer.Error{
		Err: fmt.Errorf("there are no AWS credentials for the login to Kafka: %w", err), Remedy: credentialsRemedy,
		Outage: unanswered || errors.Is(err, context.DeadlineExceeded) || (answered && bearer.IsOutageStatus(reply.HTTPStatusCode())),
	}
}
