package servers

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// product is something that can be found or installed.
type product struct {
	title      string   // in messages
	pkg        string   // on conda-forge, and in the cache
	programs   []string // all in one folder; the first is asked for its version
	oldest     int      // the oldest major version taken when none is asked for
	preferred  string   // the version installed when none is asked for
	versionEnv string
	refuseRoot bool
	debian     bool                           // conda-forge lacks it, so pkg is Debian's
	offPath    func(context.Context) []string // more folders to search
}

var products = map[string]product{
	"mongodb": {
		title: "MongoDB", pkg: "mongodb", programs: []string{"mongod", "mongos"},
		oldest: 6, preferred: "8.0", versionEnv: "TIDEMARK_MONGODB_VERSION",
	},
	"postgres": {
		title: "PostgreSQL", pkg: "postgresql", programs: []string{"postgres", "initdb"},
		oldest: 14, preferred: "18", versionEnv: "TIDEMARK_POSTGRES_VERSION",
		refuseRoot: true, offPath: postgresFolders,
	},
	"pgbouncer": {
		title: "PgBouncer", pkg: "pgbouncer", programs: []string{"pgbouncer"}, oldest: 1, preferred: "1",
		refuseRoot: true, debian: true, offPath: func(context.Context) []string { return []string{"/usr/sbin"} },
	},
	"redis":      {title: "Redis", pkg: "redis-server", programs: []string{"redis-server"}, oldest: 7, preferred: "8"},
	"prometheus": {title: "Prometheus", pkg: "prometheus", programs: []string{"prometheus"}, oldest: 2, preferred: "2.34"},
	"promtool":   {title: "promtool", pkg: "prometheus", programs: []string{"promtool"}, oldest: 2, preferred: "2", debian: true},
	"golangci-lint": {
		title: "golangci-lint", pkg: "golangci-lint", programs: []string{"golangci-lint"},
		oldest: 2, preferred: "2.12",
	},
}

var (
	askedVersion   = regexp.MustCompile(`^\d+(\.\d+){0,2}$`)
	printedVersion = regexp.MustCompile(`\s(?:v=?)?((\d+)(?:\.\d+)+)`)
)

// Find returns the path of the main program of one of the products, such as
// "mongodb", installing it if need be. Its other programs are in the same
// folder. A version such as "8.3" matches every 8.3.x; "" takes the default.
//
// For "kafka" it returns the folder of the broker's jars, and a version is a
// whole one such as "4.1.2". For "registry" it returns Apicurio's jar, of which
// there is one version.
func Find(ctx context.Context, name, version string) (string, error) {
	if name == "kafka" {
		release, err := findKafka(ctx, version)
		return release.jars, err
	}
	if name == "registry" {
		return findRegistry(ctx)
	}
	p, ok := products[name]
	if !ok {
		return "", fmt.Errorf("cannot install %q: choose kafka, registry, %s", name, strings.Join(slices.Sorted(maps.Keys(products)), ", "))
	}
	w := wanted{product: p, version: cmp.Or(version, os.Getenv(p.versionEnv))}
	if w.version != "" && !askedVersion.MatchString(w.version) {
		return "", fmt.Errorf("%s version %q is not a number such as %s", p.title, w.version, p.preferred)
	}
	if p.refuseRoot {
		var err error
		w.user, err = unprivileged()
		if err != nil {
			return "", err
		}
	}
	return w.find(ctx)
}

func (w wanted) find(ctx context.Context) (string, error) {
	if path, ok := w.firstIn(ctx, filepath.SplitList(os.Getenv("PATH"))); ok {
		return path, nil
	}
	if w.offPath != nil {
		if path, ok := w.firstIn(ctx, w.offPath(ctx)); ok {
			return path, nil
		}
	}
	w.version = cmp.Or(w.version, w.preferred)
	return w.fromCache(ctx)
}

// wanted is a product, in a version, that a given user must be able to run.
type wanted struct {
	product
	version string
	user    account
	env     []string // what the program needs in order to run at all
}

func (w wanted) firstIn(ctx context.Context, folders []string) (string, bool) {
	for _, folder := range folders {
		if !filepath.IsAbs(folder) {
			continue
		}
		if path, version, err := w.probe(ctx, folder); err == nil && w.accepts(version) {
			return path, true
		}
	}
	return "", false
}

// probe runs the main program in folder, and returns its path and what it says
// of its version.
func (w wanted) probe(ctx context.Context, folder string) (path, version string, err error) {
	path = filepath.Join(folder, w.programs[0])
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", "", err
	}
	// Often only one program is linked into PATH, and the rest are beside its
	// target. A link to another name is a version manager's shim, which needs
	// to be called by the link's name.
	if filepath.Base(target) == w.programs[0] {
		path = target
	}
	for _, program := range w.programs {
		if _, err := exec.LookPath(sibling(path, program)); err != nil {
			return "", "", err
		}
	}
	cmd := w.user.command(path, "--version")
	cmd.Env = append(cmd.Env, w.env...)
	version, err = run(ctx, cmd, nil)
	return path, version, err
}

func (w wanted) accepts(versionOutput string) bool {
	found := printedVersion.FindStringSubmatch(versionOutput)
	if found == nil {
		return false
	}
	if w.version != "" {
		return strings.HasPrefix(found[1]+".", w.version+".")
	}
	major, err := strconv.Atoi(found[2])
	return err == nil && major >= w.oldest
}

func sibling(path, program string) string { return filepath.Join(filepath.Dir(path), program) }

// postgresFolders lists where packages keep the server off PATH, newest first.
func postgresFolders(ctx context.Context) []string {
	folders, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin")
	slices.Reverse(folders)
	if out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		folders = append(folders, strings.TrimSpace(string(out)))
	}
	return folders
}

// run runs cmd to its end and returns its output. dir may be nil.
func run(ctx context.Context, cmd *exec.Cmd, dir *supervise.Dir) (string, error) {
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	proc, err := supervise.Start(cmd, supervise.Options{Dir: dir})
	if err != nil {
		return "", err
	}
	code, err := proc.Wait(ctx)
	if err != nil {
		proc.Kill()
		return "", err
	}
	if code != 0 {
		return "", fmt.Errorf("exit code %d; the output ends:\n%s", code, lastLines(out.String()))
	}
	return out.String(), nil
}
