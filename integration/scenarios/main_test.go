package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// binary is the path of the tidemark command, built for this run of the tests.
var binary string

func TestMain(m *testing.M) {
	if settings := os.Getenv(programVariable); settings != "" {
		os.Exit(programMain(settings))
	}
	os.Exit(runWithBinary(m))
}

func runWithBinary(m *testing.M) int {
	binary = os.Getenv("TIDEMARK_BINARY") // This can name an earlier release, or a build with the race detector.
	if binary != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "tidemark-scenarios")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is a temporary folder.
	binary = filepath.Join(dir, "tidemark")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/tidemark").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build tidemark: %v\n%s", err, out)
		return 1
	}
	return m.Run()
}
