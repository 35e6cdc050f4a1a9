package bearer

import (
	"errors"
	"regexp"
)

// The values of sasl.mechanism that log in with a token.
const (
	OAuth  = "oauthbearer"
	MSKIAM = "aws-msk-iam"
)

// The variables from which the tidemark command makes a login when it has no configuration file.
const (
	TokenURLVariable     = "KAFKA_OAUTH_TOKEN_URL"
	ClientIDVariable     = "KAFKA_OAUTH_CLIENT_ID"
	ClientSecretVariable = "KAFKA_OAUTH_CLIENT_SECRET"
	ScopesVariable       = "KAFKA_OAUTH_SCOPES"
	ExtensionsVariable   = "KAFKA_OAUTH_EXTENSIONS"
	CAFileVariable       = "KAFKA_OAUTH_CA_FILE"
	RegionVariable       = "AWS_REGION"
)

var regionName = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+$`)

// CheckRegion returns an error unless text has the form of an AWS region.
func CheckRegion(text string) error {
	if !regionName.MatchString(text) {
		return errors.New("the region must be the name of an AWS region, such as eu-west-1")
	}
	return nil
}
