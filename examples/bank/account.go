package main

import (
	"errors"

	"github.com/tidemark-cdc/tidemark/dispatch"
)

// Account is the state that an account's events add up to.
type Account struct {
	Owner string `json:"owner"`
	Cents int64  `json:"cents"`
	// Lowest is the balance after the withdrawal that left the least, so it depends on the order of the events.
	Lowest *int64 `json:"lowest,omitempty"`
}

var errOverdrawn = errors.New("the account does not have that much")

// apply is a pure function. The store uses it to check a new event, and the read model to fold the stored ones.
var apply = dispatch.Fold(dispatch.Rule{},
	dispatch.FoldCase(typeOpened, func(a Account, e Opened) (Account, error) {
		if a.Owner != "" {
			return a, errors.New("the account is open already")
		}
		return Account{Owner: e.Owner}, nil
	}),
	dispatch.FoldCase(typeDeposited, func(a Account, e Moved) (Account, error) {
		a.Cents += e.Cents
		return a, nil
	}),
	dispatch.FoldCase(typeWithdrawn, withdraw),
)

func withdraw(a Account, e Moved) (Account, error) {
	if e.Cents > a.Cents {
		return a, errOverdrawn
	}
	a.Cents -= e.Cents
	if a.Lowest == nil || a.Cents < *a.Lowest {
		a.Lowest = new(a.Cents)
	}
	return a, nil
}
