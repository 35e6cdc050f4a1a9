//go:build !unix

package main

import (
	"context"
	"io"
)

// awaitClosedPipe cannot tell on this system, so only the next write notices a closed pipe.
func awaitClosedPipe(context.Context, io.Writer) bool { return false }
