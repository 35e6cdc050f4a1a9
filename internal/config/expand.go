package config

import (
	"regexp"
	"strings"
)

var variableReference = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)(:-([^}]*))?\}`)

// expand replaces ${VAR} and ${VAR:-default}, and turns $${ into ${. As in a shell, the default also replaces an empty
// variable. A variable's value is never expanded again.
func expand(text string, lookupEnv func(string) (string, bool)) (string, []error) {
	var out strings.Builder
	var errs []error
	for {
		i := strings.Index(text, "${")
		if i < 0 {
			return out.String() + text, errs
		}
		if i > 0 && text[i-1] == '$' {
			out.WriteString(text[:i] + "{")
			text = text[i+len("${"):]
			continue
		}

		match := variableReference.FindStringSubmatch(text[i:])
		if match == nil || strings.Contains(match[3], "${") {
			return "", append(errs, mistake("the text after ${ is not a valid variable",
				"${NAME}, ${NAME:-default} without nesting, or $${ for a literal ${"))
		}
		name, hasDefault, fallback := match[1], match[2] != "", match[3]
		value, set := lookupEnv(name)
		switch {
		case value == "" && hasDefault:
			value = fallback
		case !set:
			errs = append(errs, mistake("the variable "+name+" is not set", "it in the environment, or a default as in ${"+name+":-default}"))
		}
		out.WriteString(text[:i] + value)
		text = text[i+len(match[0]):]
	}
}
