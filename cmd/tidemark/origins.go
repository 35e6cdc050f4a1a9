package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// originFlag holds the values of --origin, which limits a command to some of the collections that share a table.
type originFlag []string

func (o *originFlag) addTo(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArrayVar((*[]string)(o), "origin", nil, "only the rows whose origin column has this `VALUE`; may be repeated")
	return cmd
}

// limit returns those of the streams that have a table with an origin, each limited to the flag's origins. Without the flag
// it returns all of them as they are.
func (o originFlag) limit(streams []stream) (limited []stream, err error) {
	if len(o) == 0 {
		return streams, nil
	}
	hasOrigin := func(t config.Table) bool { return t.Mapping.Origin != "" }
	for _, s := range streams {
		if slices.ContainsFunc(s.config.Postgres.Tables, hasOrigin) {
			s.options = append(slices.Clone(s.options), pipeline.OnlyOrigins(o...))
			limited = append(limited, s)
		}
	}
	if len(limited) == 0 {
		return nil, errors.New("--origin needs a sink that has a table with an origin column; leave it out")
	}
	return limited, nil
}

// asFlags returns the flag as it is written after a command.
func (o originFlag) asFlags() string {
	var flags strings.Builder
	for _, origin := range o {
		flags.WriteString(" --origin " + shell.Quote(origin))
	}
	return flags.String()
}

// ofOrigins returns the words that limit a table's name in a report to some origins, if there are any.
func ofOrigins(origins []string) string {
	if len(origins) == 0 {
		return ""
	}
	return " of " + printable(namelist.Join(origins))
}
