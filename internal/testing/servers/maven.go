package servers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// dependencyPlugin is pinned because Maven would otherwise take the newest
// plugin, which may need a newer Maven.
const dependencyPlugin = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"

var (
	javaProduct = product{
		title: "Java", pkg: "openjdk", programs: []string{"java"},
		oldest: 17, preferred: "21", offPath: javaHome,
	}
	mavenProduct = product{title: "Maven", pkg: "maven", programs: []string{"mvn"}, oldest: 3, preferred: "3.9"}

	jarSetName      = regexp.MustCompile(`^\w[\w.-]*$`)
	mavenCoordinate = regexp.MustCompile(`^([\w.-]+):([\w.-]+):([\w.-]+)(?::([\w.-]+))?$`)
)

// Java returns the path of java 17 or later, installing it if need be.
func Java(ctx context.Context) (string, error) { return wanted{product: javaProduct}.find(ctx) }

func javaHome(context.Context) []string {
	return []string{filepath.Join(os.Getenv("JAVA_HOME"), "bin")}
}

// MavenJars returns a folder of the cache that holds the given artifacts and all
// that they need at run time, fetching them with mvn the first time. A coordinate
// is group:artifact:version, or group:artifact:version:classifier. The name only
// labels the folder: other coordinates get another one.
func MavenJars(ctx context.Context, name string, coordinates ...string) (dir string, err error) {
	if !jarSetName.MatchString(name) || len(coordinates) == 0 {
		return "", fmt.Errorf("fetch the jars of %q: want a plain file name and at least one coordinate", name)
	}
	pom, err := pomFor(coordinates)
	if err != nil {
		return "", err
	}
	cache, err := wanted{product: product{title: name}}.cacheDir()
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256([]byte(pom))
	dir = filepath.Join(cache, fmt.Sprintf("%s-%x", name, digest[:4]))
	if err := buildOnce(ctx, dir, func(work, result string) error { return fetchJars(ctx, pom, work, result) }); err != nil {
		return "", fmt.Errorf("fetch the jars of %s: %w", name, err)
	}
	return dir, nil
}

func pomFor(coordinates []string) (string, error) {
	var dependencies strings.Builder
	for _, coordinate := range coordinates {
		part := mavenCoordinate.FindStringSubmatch(coordinate)
		if part == nil {
			return "", fmt.Errorf("%q is not a Maven coordinate such as group:artifact:version", coordinate)
		}
		fmt.Fprintf(&dependencies,
			"<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version><classifier>%s</classifier></dependency>\n",
			part[1], part[2], part[3], part[4])
	}
	return "<project><modelVersion>4.0.0</modelVersion>\n" +
		"<groupId>tidemark</groupId><artifactId>jars</artifactId><version>0</version><packaging>pom</packaging>\n" +
		"<dependencies>\n" + dependencies.String() + "</dependencies></project>\n", nil
}

func fetchJars(ctx context.Context, pom, work, result string) error {
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), []byte(pom), 0o644); err != nil {
		return err
	}
	return runMaven(ctx, work, dependencyPlugin+":copy-dependencies", "-DincludeScope=runtime", "-Dmdep.prependGroupId=true", "-DoutputDirectory="+result)
}

func runMaven(ctx context.Context, work string, args ...string) error {
	java, err := Java(ctx)
	if err != nil {
		return err
	}
	// With no JAVA_HOME, mvn takes the first java on PATH.
	env := []string{"JAVA_HOME=", "PATH=" + filepath.Dir(java) + string(filepath.ListSeparator) + os.Getenv("PATH")}
	mvn, err := wanted{product: mavenProduct, env: env}.find(ctx)
	if err != nil {
		return err
	}
	cmd := exec.Command(mvn, append([]string{"--batch-mode", "--quiet"}, args...)...)
	// The caller's environment may hold the proxy or the mirror to use.
	cmd.Dir, cmd.Env = work, append(os.Environ(), env...)
	_, err = run(ctx, cmd, nil)
	return err
}
