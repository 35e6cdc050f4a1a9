package connect

import (
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// The output is saved as Windows PowerShell redirects it: in UTF-16, with CRLF.
func TestTheAdviceForAJavaKeystoreGivesACAFile(t *testing.T) {
	java, err := servers.Java(t.Context())
	if err == nil {
		java, err = filepath.EvalSymlinks(java)
	}
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	run := func(line string) string {
		words := strings.Fields(line)
		cmd := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(java), words[0]), words[1:]...)
		cmd.Dir, cmd.Stdin = dir, strings.NewReader("password\n")
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", line, err, out)
		}
		return string(out)
	}
	run("keytool -genkeypair -keyalg EC -dname CN=broker -storepass password -keystore FILE")

	_, err = tlsConfig(&config.TLS{CAFile: filepath.Join(dir, "FILE")})
	if err == nil {
		t.Fatal("a keystore was accepted as PEM")
	}
	printed := run(regexp.MustCompile("`(.*)`").FindStringSubmatch(err.Error())[1])
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(printed, "\n", "\r\n"))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "ca.pem"), []byte(saved), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	if c, err := tlsConfig(&config.TLS{CAFile: filepath.Join(dir, "ca.pem")}); err != nil || c.RootCAs.Equal(x509.NewCertPool()) {
		t.Fatalf("it gave no certificate: %v\n%s", err, printed)
	}
}
