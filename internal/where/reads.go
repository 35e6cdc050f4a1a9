package where

import (
	"slices"
	"strings"
)

// Reads reports whether a change at a dotted path may alter what Match says. It looks only at the path's first step.
func (f *Filter) Reads(path string) bool {
	first, _, _ := strings.Cut(path, ".")
	return reads(f.root, first)
}

func reads(c condition, name string) bool {
	readsName := func(inner condition) bool { return reads(inner, name) }
	switch c := c.(type) {
	case allOf:
		return slices.ContainsFunc(c, readsName)
	case anyOf:
		return slices.ContainsFunc(c, readsName)
	case not:
		return readsName(c.inner)
	case field:
		return c.path[0] == name
	}
	return true
}
