package servers

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const (
	registryVersion  = "2.3.1.Final"
	registryName     = "apicurio-registry-app-" + registryVersion
	registryArtifact = "io.apicurio:apicurio-registry-app:" + registryVersion + ":tar.gz:all"
	registrySHA256   = "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8"
)

// Registry is an Apicurio schema registry, which keeps its schemas in memory.
type Registry struct {
	dir    *supervise.Dir
	server daemon
}

// findRegistry returns the path of the registry's jar, fetching it the first time.
func findRegistry(ctx context.Context) (string, error) {
	cache, err := wanted{product: product{title: "Apicurio"}}.cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, registryName)
	if err := buildOnce(ctx, dir, func(work, result string) error { return fetchRegistry(ctx, work, result) }); err != nil {
		return "", fmt.Errorf("fetch Apicurio %s: %w", registryVersion, err)
	}
	return filepath.Join(dir, registryName+"-runner.jar"), nil
}

func fetchRegistry(ctx context.Context, work, result string) error {
	if err := runMaven(ctx, work, dependencyPlugin+":copy", "-Dartifact="+registryArtifact, "-DoutputDirectory="+work); err != nil {
		return err
	}
	archive := filepath.Join(work, registryName+"-all.tar.gz")
	data, err := os.ReadFile(archive)
	if err != nil {
		return err
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(data)); sum != registrySHA256 {
		return fmt.Errorf("the archive's SHA-256 is %s, and should be %s", sum, registrySHA256)
	}
	if err := os.Mkdir(result, 0o755); err != nil {
		return err
	}
	_, err = run(ctx, exec.Command("tar", "-xzf", archive, "-C", result), nil)
	return err
}

// StartRegistry starts a registry on loopback and waits until it serves.
func StartRegistry(ctx context.Context) (*Registry, error) {
	java, err := Java(ctx)
	if err != nil {
		return nil, err
	}
	jar, err := findRegistry(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-registry-")
	if err != nil {
		return nil, err
	}
	command := func(port int) *exec.Cmd {
		cmd := account{}.command(java, slices.Concat(quickJVM, []string{
			"-Djava.io.tmpdir=" + dir.Path(), "-Dquarkus.http.host=" + loopback, "-Dquarkus.http.port=" + strconv.Itoa(port), "-jar", jar,
		})...)
		cmd.Dir = dir.Path()
		return cmd
	}
	r := &Registry{dir: dir, server: daemon{
		name: "Apicurio", command: command, ready: "Listening on: http://" + loopback,
		logPath: dir.Path("registry.log"), cleanup: supervise.Options{Dir: dir}, pickPort: freePort,
	}}
	if err := r.server.start(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Address returns the registry's HOST:PORT. Apicurio's own API is under /apis/registry/v2.
func (r *Registry) Address() string { return address(r.server.port) }

// URL returns the address of the API that is compatible with Confluent's.
func (r *Registry) URL() string { return "http://" + r.Address() + "/apis/ccompat/v6" }

// Close stops the registry.
func (r *Registry) Close() error {
	r.server.kill()
	return r.dir.Remove()
}
