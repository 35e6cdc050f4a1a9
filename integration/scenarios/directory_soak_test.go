//go:build soak

package scenarios

import "testing"

func TestFiftyPipelinesShareThreeConnections(t *testing.T) { sharePool(t, 50, "3") }
