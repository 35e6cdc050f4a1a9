package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/bearer"
	"github.com/tidemark-cdc/tidemark/internal/config"
)

// loginFromEnvironment returns the login that --kafka-sasl asks for, or nil without that flag. Its settings come from
// variables, because other users can read a command's arguments.
func loginFromEnvironment(mechanism string) (*config.SASL, error) {
	if mechanism == "" {
		return nil, nil
	}
	if !slices.Contains(config.SASLMechanisms, mechanism) {
		return nil, fmt.Errorf("--kafka-sasl is %q; expected one of %s", mechanism, strings.Join(config.SASLMechanisms, ", "))
	}
	var missing []string
	required := func(name string) string {
		value := os.Getenv(name)
		if value == "" {
			missing = append(missing, name)
		}
		return value
	}
	login := &config.SASL{Mechanism: mechanism}
	switch mechanism {
	case bearer.OAuth:
		login.OAuth = config.OAuth{
			TokenURL: config.Secret(required(bearer.TokenURLVariable)),
			ClientID: required(bearer.ClientIDVariable), ClientSecret: config.Secret(required(bearer.ClientSecretVariable)),
			Scopes: strings.Fields(os.Getenv(bearer.ScopesVariable)), Extensions: parseExtensions(os.Getenv(bearer.ExtensionsVariable)),
			TLS: &config.TLS{CAFile: os.Getenv(bearer.CAFileVariable)},
		}
	case bearer.MSKIAM:
		login.Region = required(bearer.RegionVariable)
	default:
		login.Username, login.Password = required("KAFKA_USERNAME"), config.Secret(required("KAFKA_PASSWORD"))
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("--kafka-sasl %s needs %s in the environment", mechanism, strings.Join(missing, " and "))
	}
	return login, nil
}

// parseExtensions reads NAME=VALUE pairs that are separated by commas. The mechanism rejects a pair that lacks a part.
func parseExtensions(text string) map[string]string {
	extensions := map[string]string{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		extensions[name] = value
	}
	return extensions
}
