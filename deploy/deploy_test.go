// Package deploy tests the deployment files. The tests run no container engine and no service manager.
package deploy

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

const port = "9464"

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// wantLoads checks that a configuration is valid, given secret files in folder, and serves HTTP on host.
func wantLoads(t *testing.T, text, folder, host string) {
	t.Helper()
	dir := t.TempDir()
	for name, url := range map[string]string{"mongodb_url": "mongodb://m", "postgres_url": "postgres://p"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(url+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	text = strings.ReplaceAll(text, folder, dir)
	if _, err := config.Parse("tidemark.yaml", []byte(text), func(string) (string, bool) { return "", false }); err != nil {
		t.Error(err)
	}
	if !strings.Contains(text, "\nhttp: "+host+":"+port+"\n") {
		t.Errorf("the configuration does not serve on %s:%s", host, port)
	}
}

func TestKubernetesManifestIsConsistent(t *testing.T) {
	type probe struct {
		HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
	}
	type object struct {
		Kind string
		Data map[string]string
		Spec struct {
			Replicas  int
			Unhealthy string `yaml:"unhealthyPodEvictionPolicy"`
			Template  struct {
				Spec struct {
					Security struct {
						NonRoot bool `yaml:"runAsNonRoot"`
					} `yaml:"securityContext"`
					Containers []struct {
						Ports     []map[string]string
						Liveness  probe               `yaml:"livenessProbe"`
						Readiness probe               `yaml:"readinessProbe"`
						Mounts    []map[string]string `yaml:"volumeMounts"`
					}
				}
			}
		}
	}
	objects := map[string]object{}
	for decoder := yaml.NewDecoder(strings.NewReader(readFile(t, "kubernetes.yaml"))); ; {
		var o object
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		objects[o.Kind] = o
	}
	deployment := objects["Deployment"].Spec
	if deployment.Replicas != 2 || !deployment.Template.Spec.Security.NonRoot {
		t.Fatalf("want two replicas that are not root: %+v", deployment)
	}
	if policy := objects["PodDisruptionBudget"].Spec.Unhealthy; policy != "AlwaysAllow" {
		t.Errorf("the budget's policy for replicas that are not ready is %q, so a drain would hang after a halt", policy)
	}
	c := deployment.Template.Spec.Containers[0]
	for path, p := range map[string]probe{"/healthz": c.Liveness, "/readyz": c.Readiness} {
		if p.HTTPGet.Path != path || p.HTTPGet.Port != c.Ports[0]["name"] || c.Ports[0]["containerPort"] != port {
			t.Errorf("the probe of %s is %+v, and the ports are %v", path, p, c.Ports)
		}
	}
	if !strings.Contains(readFile(t, "../Dockerfile"), "WORKDIR "+c.Mounts[0]["mountPath"]+"\n") {
		t.Error("the configuration is not mounted where the image looks for it")
	}
	wantLoads(t, objects["ConfigMap"].Data["tidemark.yaml"], c.Mounts[1]["mountPath"], "0.0.0.0")
}

func TestComposeFileIsConsistent(t *testing.T) {
	var compose struct {
		Services map[string]struct {
			Configs []struct{ Source, Target string }
		}
		Configs map[string]struct{ Content string }
	}
	if err := yaml.Unmarshal([]byte(readFile(t, "compose.yaml")), &compose); err != nil {
		t.Fatal(err)
	}
	mounted := compose.Services["tidemark"].Configs[0]
	if !strings.Contains(readFile(t, "../Dockerfile"), "WORKDIR "+path.Dir(mounted.Target)+"\n") {
		t.Error("the configuration is not mounted where the image looks for it")
	}
	wantLoads(t, compose.Configs[mounted.Source].Content, "/run/secrets", "0.0.0.0")
}

func TestDockerfileHasTheGoVersionUserAndPort(t *testing.T) {
	dockerfile := readFile(t, "../Dockerfile")
	version := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(readFile(t, "../go.mod"))[1]
	for _, line := range []string{"FROM golang:" + version + " AS build", "USER 65532:65532", "EXPOSE " + port} {
		if !slices.Contains(strings.Split(dockerfile, "\n"), line) {
			t.Errorf("the Dockerfile lacks %s", line)
		}
	}
}

func TestSystemdUnitIsConsistent(t *testing.T) {
	unit, text := readFile(t, "tidemark.service"), readFile(t, "tidemark.yaml")
	wantLoads(t, text, "/etc/tidemark", "127.0.0.1")
	for _, secret := range regexp.MustCompile(`\$\{CREDENTIALS_DIRECTORY.*\}/(\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(unit, "\nLoadCredential="+secret[1]+":") {
			t.Errorf("the unit does not load %s", secret[1])
		}
	}
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		return // Some systems, such as macOS, have no systemd.
	}
	// systemd-analyze requires the program in ExecStart to exist.
	copied := filepath.Join(t.TempDir(), "tidemark.service")
	if err := os.WriteFile(copied, []byte(strings.Replace(unit, "/usr/local/bin/tidemark", "/bin/true", 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	// An unknown key gives only a warning, so look for the file's name in the output too.
	if out, err := exec.Command("systemd-analyze", "verify", copied).CombinedOutput(); err != nil || strings.Contains(string(out), "tidemark.service") {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
}
