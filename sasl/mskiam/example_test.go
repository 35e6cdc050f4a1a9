package mskiam_test

import (
	"crypto/tls"
	"log"

	"github.com/tidemark-cdc/tidemark/sasl/mskiam"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func ExampleNew() {
	login, err := mskiam.New(mskiam.Config{Region: "eu-west-1"})
	if err != nil {
		log.Fatal(err)
	}
	sink := kafka.New(kafka.Config{Brokers: []string{"b-1.example.com:9098"}, TLS: new(tls.Config), SASL: login}, kafka.Bridge(kafka.BridgeConfig{}))
	defer sink.Close()
}
