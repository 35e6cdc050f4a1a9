package fromconnector

import (
	"bytes"

	"github.com/tidemark-cdc/tidemark/internal/configgen"
)

// The file reads secrets, and what the connector's settings do not say, from these environment variables.
const (
	brokersVariable          = "KAFKA_BROKERS"
	usernameVariable         = "KAFKA_USERNAME"
	passwordVariable         = "KAFKA_PASSWORD"
	tokenURLVariable         = "KAFKA_TOKEN_URL"
	clientIDVariable         = "KAFKA_CLIENT_ID"
	clientSecretVariable     = "KAFKA_CLIENT_SECRET"
	regionVariable           = "AWS_REGION"
	caVariable               = "KAFKA_CA_FILE"
	certificateVariable      = "KAFKA_CERT_FILE"
	keyVariable              = "KAFKA_KEY_FILE"
	registryVariable         = "REGISTRY_URL"
	registryUsernameVariable = "REGISTRY_USERNAME"
	registryPasswordVariable = "REGISTRY_PASSWORD"
	registryCAVariable       = "REGISTRY_CA_FILE"
	registryCertVariable     = "REGISTRY_CERT_FILE"
	registryKeyVariable      = "REGISTRY_KEY_FILE"
	prefixVariable           = "TOPIC_PREFIX"
	databaseVariable         = "MONGODB_DATABASE"
	collectionVariable       = "MONGODB_COLLECTION"
)

// variables gives each variable its meaning, and an example with which a draft can be validated.
var variables = []struct{ name, meaning, example string }{
	{configgen.MongoDBVariable, "MongoDB's connection string", "mongodb://host"},
	{brokersVariable, "the brokers, as HOST:PORT,HOST:PORT", "host:9092"},
	{usernameVariable, "the user name for Kafka", "user"},
	{passwordVariable, "the password for Kafka", "password"},
	{tokenURLVariable, "the URL of the token server", "https://host"},
	{clientIDVariable, "the client's id at the token server", "client"},
	{clientSecretVariable, "the client's secret", "secret"},
	{regionVariable, "the cluster's AWS region", "us-east-1"},
	{caVariable, "the path of a PEM file with the truststore's certificates", "ca.pem"},
	{certificateVariable, "the path of a PEM file with the keystore's certificate", "cert.pem"},
	{keyVariable, "the path of a PEM file with the keystore's key", "key.pem"},
	{registryVariable, "the URL of the schema registry", "https://host"},
	{registryUsernameVariable, "the user name for the schema registry", "user"},
	{registryPasswordVariable, "the password for the schema registry", "password"},
	{registryCAVariable, "the path of a PEM file with the certificates of the registry's truststore", "ca.pem"},
	{registryCertVariable, "the path of a PEM file with the certificate of the registry's keystore", "cert.pem"},
	{registryKeyVariable, "the path of a PEM file with the key of the registry's keystore", "key.pem"},
	{prefixVariable, "the value of topic.prefix", "prefix"},
	{databaseVariable, "the value of database", "database"},
	{collectionVariable, "the value of collection", "collection"},
}

func reference(variable string) string { return "${" + variable + "}" }

func exampleOf(variable string) (string, bool) {
	for _, v := range variables {
		if v.name == variable {
			return v.example, true
		}
	}
	return "", false
}

func variablesIn(file []byte) (used []Variable) {
	for _, v := range variables {
		if bytes.Contains(file, []byte(reference(v.name))) {
			used = append(used, Variable{v.name, v.meaning})
		}
	}
	return used
}

// getOrVariable is like get for a setting that the file cannot do without. A variable stands for a value that is unknown.
func (c *conversion) getOrVariable(variable string, keys ...string) setting {
	s := c.get(keys...)
	if s.value == "" && c.settings[s.key] != "" {
		s.value = reference(variable)
	}
	return s
}
