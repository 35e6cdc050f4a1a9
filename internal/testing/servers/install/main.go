// Install finds or fetches programs ahead of the tests, so that no test's time
// limit has to cover a download, and prints the path of each.
//
//	go run ./internal/testing/servers/install mongodb mongodb=8.3 postgres kafka golangci-lint=2.12
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: install {mongodb|postgres|pgbouncer|kafka|registry|redis|prometheus|promtool|golangci-lint}[=VERSION]...")
		os.Exit(2)
	}
	for _, arg := range os.Args[1:] {
		name, version, _ := strings.Cut(arg, "=")
		path, err := servers.Find(context.Background(), name, version)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
