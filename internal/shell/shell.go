// Package shell spells names for the commands that messages print.
package shell

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^\w[\w./:@,-]*$`)

// Quote quotes a name where that is needed, so that a POSIX shell passes it on as it is.
func Quote(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
