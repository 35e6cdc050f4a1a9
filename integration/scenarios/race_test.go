//go:build race

package scenarios

func init() { buildFlags = []string{"-race"} }
