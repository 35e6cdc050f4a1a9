package connect

import (
	"context"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/xdg-go/scram"
)

// scramMechanism logs in to Kafka with SCRAM. The standard, and so kafka-go, first normalises the password, which turns
// a character such as ½ into others. Kafka hashes a password as it was typed, so this mechanism does too.
type scramMechanism struct {
	name   string
	client *scram.Client
}

func newSCRAM(name string, hash scram.HashGeneratorFcn, username, password string) (sasl.Mechanism, error) {
	client, err := hash.NewClientUnprepped(username, password, "")
	return scramMechanism{name: name, client: client}, err
}

func (m scramMechanism) Name() string { return m.name }

func (m scramMechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	session := scramSession{m.client.NewConversation()}
	_, first, err := session.Next(ctx, nil)
	return session, first, err
}

type scramSession struct{ conversation *scram.ClientConversation }

func (s scramSession) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	text, err := s.conversation.Step(string(challenge))
	return s.conversation.Done(), []byte(text), err
}
