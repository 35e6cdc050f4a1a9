package main

import "time"

// Header has the fields of every event. An account's versions count from 1.
type Header struct {
	Account string    `bson:"aggregateId"`
	Version int64     `bson:"version"`
	Type    string    `bson:"type"`
	At      time.Time `bson:"at"`
}

// These are the values of Header.Type.
const (
	typeOpened    = "opened"
	typeDeposited = "deposited"
	typeWithdrawn = "withdrawn"
)

// Opened is an account's first event.
type Opened struct {
	Header `bson:",inline"`
	Owner  string `bson:"owner"`
}

// Moved is a deposit or a withdrawal. Cents is positive in both.
type Moved struct {
	Header `bson:",inline"`
	Cents  int64 `bson:"cents"`
}
