package servers

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// useKey writes the key with which MongoDB's processes log in to each other. It returns the arguments that turn on
// access control, and the processes' own login, which works before there is a primary to create a user on.
func useKey(dir *supervise.Dir, key string) (args []string, login *options.Credential, err error) {
	path := dir.Path("keyfile")
	login = &options.Credential{AuthSource: "local", Username: "__system", Password: key}
	return []string{"--keyFile", path}, login, os.WriteFile(path, []byte(key), 0o600)
}

// createRoot creates a user with the root role, and waits until that many members have it.
func createRoot(ctx context.Context, on *node, members int) (*url.Userinfo, error) {
	password := rand.Text()
	create := command("createUser", "root", bson.M{"pwd": password, "roles": []string{"root"}, "writeConcern": bson.M{"w": members}})
	return url.UserPassword("root", password), on.run(ctx, create)
}
