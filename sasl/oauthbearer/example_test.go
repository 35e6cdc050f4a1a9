package oauthbearer_test

import (
	"crypto/tls"
	"log"
	"os"

	"github.com/tidemark-cdc/tidemark/sasl/oauthbearer"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func ExampleNew() {
	login, err := oauthbearer.New(oauthbearer.Config{
		TokenURL: "https://login.example.com/oauth2/token", ClientID: "tidemark", ClientSecret: os.Getenv("CLIENT_SECRET"),
	})
	if err != nil {
		log.Fatal(err)
	}
	sink := kafka.New(kafka.Config{Brokers: []string{"kafka.example.com:9093"}, TLS: new(tls.Config), SASL: login}, kafka.Bridge(kafka.BridgeConfig{}))
	defer sink.Close()
}
