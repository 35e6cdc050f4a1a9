package scenarios

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// TestTutorial follows the tutorial's code blocks in order. It saves the yaml block, types each line of an sh
// block into one shell, and expects the last command's output to equal the text block that follows it.
//
// It differs from a reader in two ways. It starts the servers itself, since the demo has its own test of -keep.
// And it sends the mongosh commands through the driver, since the test servers come without that shell.
func TestTutorial(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	rs := integration.StartReplicaSet(t)
	shell := tutorialStartShell(t, rs.URL(), integration.StartPostgres(t).URL())

	var output string
	compared := 0
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		switch language, text := block[1], block[2]; language {
		case "yaml":
			shell.run("cat >tidemark.yaml <<'END'\n" + text + "END")
		case "sh":
			for line := range strings.Lines(text) {
				if strings.HasPrefix(line, "mongosh ") {
					tutorialMongosh(t, rs.Database().Client(), line)
				} else {
					output = shell.run(line)
				}
			}
		case "text":
			compared++
			if output != text {
				t.Fatalf("the tutorial shows\n%s\nbut the command printed\n%s", text, output)
			}
		default:
			t.Fatalf("the test cannot follow a block of %s", language)
		}
	}
	if compared == 0 {
		t.Fatal("the tutorial shows no output")
	}
	shell.run("wait $!") // The last tidemark process must exit with 0.
}

// tutorialShell is one sh process, so that its folder and its background jobs last from command to command.
type tutorialShell struct {
	t       *testing.T
	process *integration.Process
	stdin   io.Writer
	// consumed is the length of the output that earlier commands printed.
	consumed int
}

func tutorialStartShell(t *testing.T, mongoURL, postgresURL string) *tutorialShell {
	t.Helper()
	postgres, err := servers.Find(t.Context(), "postgres", "") // psql is in the same folder.
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Dir(binary) + ":" + filepath.Dir(postgres) + ":" + os.Getenv("PATH")
	cmd := exec.Command("sh")
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), raceSettings, "PATH="+path, "PSQLRC="+os.DevNull, "MONGODB_URL="+mongoURL, "POSTGRES_URL="+postgresURL)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return &tutorialShell{t: t, process: integration.StartProcess(t, cmd), stdin: stdin}
}

// run types a command, waits for it to succeed, and returns what it printed.
func (s *tutorialShell) run(command string) string {
	s.t.Helper()
	if _, err := fmt.Fprintf(s.stdin, "%s\necho \"[exit $?]\"\n", command); err != nil {
		s.t.Fatal(err)
	}
	ended := regexp.MustCompile(`(?s)^(.*)\[exit (\d+)\]\n`)
	var match []string
	integration.Eventually(s.t, command, func() error {
		match = ended.FindStringSubmatch(s.process.Output()[s.consumed:])
		if match == nil {
			return errors.New("it is still running")
		}
		return nil
	})
	s.consumed += len(match[0])
	output, code := match[1], match[2]
	s.t.Logf("$ %s\n%s", strings.TrimSpace(command), output)
	if code != "0" {
		s.t.Fatalf("the command exited with %s", code)
	}
	return output
}

// tutorialMongosh makes the write that a mongosh command line describes.
func tutorialMongosh(t *testing.T, client *mongo.Client, line string) {
	t.Helper()
	call := regexp.MustCompile(`^mongosh "\$MONGODB_URL" --eval 'db\.getSiblingDB\("(\w+)"\)\.(\w+)\.(\w+)\((.*)\)'\n$`).FindStringSubmatch(line)
	if call == nil {
		t.Fatalf("the test cannot follow %s", line)
	}
	collection, method := client.Database(call[1]).Collection(call[2]), call[3]
	// The arguments are JSON, except that JavaScript needs no quotes around a key.
	arguments := regexp.MustCompile(`([$\w]+):`).ReplaceAllString(call[4], `"$1":`)
	if method != "insertMany" {
		arguments = "[" + arguments + "]"
	}
	var texts []json.RawMessage
	if err := json.Unmarshal([]byte(arguments), &texts); err != nil {
		t.Fatal(err)
	}
	documents := make([]bson.D, len(texts))
	for i, text := range texts {
		if err := bson.UnmarshalExtJSON(text, false, &documents[i]); err != nil {
			t.Fatal(err)
		}
	}

	var err error
	switch method {
	case "insertMany":
		_, err = collection.InsertMany(t.Context(), documents)
	case "updateOne":
		_, err = collection.UpdateOne(t.Context(), documents[0], documents[1])
	case "deleteOne":
		_, err = collection.DeleteOne(t.Context(), documents[0])
	default:
		err = fmt.Errorf("the test does not know the method %s", method)
	}
	if err != nil {
		t.Fatal(err)
	}
}
