package migrations

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

// A database that has applied a file never applies it again, so an edit would reach only new databases.
func TestFilesAreNumberedAndNeverChange(t *testing.T) {
	sums := []string{
		"f7f608c64a439ef4f2cd769ef3d1e45c2e3793c26b5ae3bcfd646f9088dfead5", "91fa01df4763d762f1d1795980f6c805d07f5f9b6fc9d2487855bb4d5e0c215a",
		"c509c7a8f5c62269ffd33245594c6172fb2faf25b5b2b603be3a57622612bcb3", "097d84e624b9742caa2d23053fa02e3494914da71ba74d47454366309e5a852c",
		"db279e1947cdbf08bf49f63334e497a1ea0daf4e45ce774ad681d9224f3f95c9", "0c7c8cbe3513e68e42050eb67f991d2df2055bda02ad73422022e2a0512c4983",
	}
	entries, err := files.ReadDir(".")
	if err != nil || len(entries) != len(sums) || Latest() != len(sums) {
		t.Fatalf("there are %d files and %d sums (%v)", len(entries), len(sums), err)
	}
	for i, name := range names {
		sql, err := files.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		sum := fmt.Sprintf("%x", sha256.Sum256(sql))
		if !strings.HasPrefix(name, fmt.Sprintf("%04d_", i+1)) || sum != sums[i] {
			t.Errorf("file %d is %s, with the sum %s", i+1, name, sum)
		}
	}
}
