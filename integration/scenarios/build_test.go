package scenarios

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// All three builds have the Makefile's flags, so that they share their entries in the build cache.
func TestBuildsWorkOutsideTheCheckout(t *testing.T) {
	e, _ := newEnv(t)
	root, err := filepath.Abs("../..")
	e.must(err)
	in := func(dir string, args ...string) string {
		t.Helper()
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "MONGODB_URL="+e.config.MongoURL, "POSTGRES_URL="+e.config.PostgresURL)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", args, err, out)
		}
		return string(out)
	}
	read := func(path ...string) []byte {
		t.Helper()
		data, err := os.ReadFile(filepath.Join(path...))
		e.must(err)
		return data
	}

	dist, name := t.TempDir(), "tidemark-"+runtime.GOOS+"-"+runtime.GOARCH
	in(root, "make", "dist", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "DIST="+dist, "VERSION=v1.2.3")
	e.wantText(string(read(dist, "SHA256SUMS")), fmt.Sprintf("%x  %s\n", sha256.Sum256(read(dist, name)), name))
	e.wantText(in(dist, "./"+name, "version"), "tidemark v1.2.3 ")
	if runtime.GOOS == "linux" {
		program, err := elf.Open(filepath.Join(dist, name))
		e.must(err)
		if program.Section(".interp") != nil {
			t.Error("the binary needs a dynamic loader")
		}
		e.must(program.Close())
	}

	origin, clone := root, t.TempDir()
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil { // An archive of the source has no repository.
		origin = t.TempDir()
		in(origin, "git", "init", "--quiet", "--bare")
		git := []string{"git", "--git-dir", origin, "--work-tree", root, "-c", "user.name=test", "-c", "user.email=test@example.com"}
		in(root, append(git, "add", "--all")...)
		in(root, append(git, "commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot")...)
	}
	in(root, "git", "clone", "--quiet", origin, clone)
	in(clone, "make", "build")

	_, elsewhere := e.shellFor("README.md")
	for i, program := range []string{filepath.Join(dist, name), filepath.Join(clone, "bin", "tidemark")} {
		e.insertRange(e.orders, 10*i, 10*i+10)
		e.update(e.orders, 0, bson.M{"$inc": bson.M{"total": 1}})
		in(elsewhere, program, "run", "--once")
		wantValue(e, `select orders from revenue`, int64(10*i+10))
		wantValue(e, `select total::bigint from revenue`, int64(i+1))
	}

	// The manual's tests check that the README's Go code matches this example.
	module := t.TempDir()
	const path = "github.com/tidemark-cdc/tidemark"
	requirements := strings.Replace(string(read(clone, "go.mod")), "module "+path, "module example.com/revenue", 1)
	for name, data := range map[string][]byte{
		"go.mod": fmt.Appendf(nil, "%s\nrequire %s v0.0.0\n\nreplace %[2]s => %q\n", requirements, path, clone), "go.sum": read(clone, "go.sum"),
		"main.go": read(clone, "examples/revenue/main.go"), "schema.go": read(clone, "examples/revenue/schema.go"),
	} {
		e.must(os.WriteFile(filepath.Join(module, name), data, 0o600))
	}
	in(module, "go", "build", "-trimpath", ".")
}
