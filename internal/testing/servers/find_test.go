package servers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// fakeInstaller stands in for micromamba. It records its arguments, and fails
// half-way while a file named "interrupt" lies beside it.
const fakeInstaller = `#!/bin/sh
PATH=/usr/bin:/bin
here=$(dirname "$0")
echo "$@" >>"$here/calls"
mkdir -p "$4/bin"
for program in mongod mongos; do
	printf '#!/bin/sh\necho db version v%s.1\n' "${8#*=}" >"$4/bin/$program"
	chmod +x "$4/bin/$program"
done
if [ -e "$here/interrupt" ]; then echo connection lost; exit 1; fi
`

// emptyMachine has nothing on PATH and nothing in the cache.
func emptyMachine(t *testing.T) (bin, cache string) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	noError(t, err)
	bin, cache = filepath.Join(root, "bin"), filepath.Join(root, "cache")
	noError(t, os.Mkdir(bin, 0o755))
	t.Setenv("PATH", bin)
	t.Setenv("TIDEMARK_CACHE", cache)
	t.Setenv("TIDEMARK_MONGODB_VERSION", "")
	return bin, cache
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErrorText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func fakeMongoDB(t *testing.T, folder, version string) string {
	t.Helper()
	noError(t, os.MkdirAll(folder, 0o755))
	for _, program := range []string{"mongod", "mongos"} {
		noError(t, os.WriteFile(filepath.Join(folder, program), []byte("#!/bin/sh\necho db version v"+version), 0o755))
	}
	return filepath.Join(folder, "mongod")
}

func TestFindPrefersPathOnlyWhenTheVersionFits(t *testing.T) {
	for _, c := range []struct{ onPath, asked, env, want string }{
		{onPath: "6.0.16", want: "path"},
		{onPath: "5.0.9", want: "8.0"},
		{onPath: "8.3.7", asked: "8.3", want: "path"},
		{onPath: "8.30.1", asked: "8.3", want: "8.3"},
		{onPath: "7.0.2", env: "8.3", want: "8.3"},
		{onPath: "7.0.2", asked: "8.0", env: "8.3", want: "8.0"},
	} {
		bin, cache := emptyMachine(t)
		t.Setenv("TIDEMARK_MONGODB_VERSION", c.env)
		paths := map[string]string{
			"path": fakeMongoDB(t, bin+"-target", c.onPath),
			"8.0":  fakeMongoDB(t, cache+"/mongodb-8.0/bin", "8.0.1"),
			"8.3":  fakeMongoDB(t, cache+"/mongodb-8.3/bin", "unknown"),
		}
		noError(t, os.Symlink(paths["path"], bin+"/mongod"))
		if got, err := Find(t.Context(), "mongodb", c.asked); got != paths[c.want] {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestFindSaysWhatIsWrong(t *testing.T) {
	emptyMachine(t)
	for _, c := range []struct{ name, version, want string }{
		{"mongodb", "", "put mongod and mongos on PATH, or install micromamba, mamba or conda"},
		{"mongodb", "../8.0", "not a number"},
		{"mysql", "", "mongodb, pgbouncer, postgres"},
	} {
		_, err := Find(t.Context(), c.name, c.version)
		wantErrorText(t, err, c.want)
	}
}

func TestInterruptedInstallIsRedoneOnceByManyCallers(t *testing.T) {
	bin, cache := emptyMachine(t)
	noError(t, os.WriteFile(bin+"/micromamba", []byte(fakeInstaller), 0o755))
	noError(t, os.WriteFile(bin+"/interrupt", nil, 0o644))
	_, err := Find(t.Context(), "mongodb", "")
	wantErrorText(t, err, "connection lost")

	noError(t, os.Remove(bin+"/interrupt"))
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			_, err := Find(t.Context(), "mongodb", "")
			return err
		})
	}
	noError(t, callers.Wait())

	calls, err := os.ReadFile(bin + "/calls")
	noError(t, err)
	call := "create -y -p " + cache + "/mongodb-8.0 --override-channels -c conda-forge mongodb=8.0\n"
	if string(calls) != call+call {
		t.Errorf("the installer was called with:\n%swant twice:\n%s", calls, call)
	}
}
