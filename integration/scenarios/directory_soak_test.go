//go:build soak

package scenarios

import "testing"

func TestSoakFiftyPipelinesShareThreeConnections(t *testing.T) { sharePool(t, 50, "3") }
