//go:build soak

package main

import "testing"

func TestSoakEveryCaseWritesTheRightRows(t *testing.T) { wantRightRows(t, cases) }
