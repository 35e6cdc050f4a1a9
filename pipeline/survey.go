package pipeline

import "context"

// Surveyor is a Walker that must read its target back before it can compare documents with it.
type Surveyor interface {
	// Survey is called after BeginWalk and before the first chunk of a walk that compares, for as long as it
	// returns SurveyUnfinished. Each call does a bounded part of the work, and changes are applied between calls.
	//
	// A Surveyor's Met is also told of each document that an operator has had left out of the walk.
	Survey(ctx context.Context, walk Walk, coverage Coverage) (SurveyResult, error)
}

// SurveyResult says how a walk goes on after a call of Survey.
type SurveyResult int

// The results of Survey.
const (
	SurveyUnfinished SurveyResult = iota
	SurveyFinished
	// SurveyFailed says that the target cannot be read, and Verifier.Findings returns why. A rebuild still gives
	// every document. Any other walk goes straight to Sweep.
	SurveyFailed
)

// Coverage says which collections a walk is for.
type Coverage struct {
	// Collections are those that the walk expects to read.
	Collections []Namespace
	// Covers takes any collection, even one that has been dropped. It returns what a Need would call it, or "" if
	// it is outside the source's scope, and whether the walk would read it if it existed.
	Covers func(Namespace) (name string, covered bool)
}
