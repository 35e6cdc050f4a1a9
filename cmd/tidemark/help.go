package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

const (
	rootExample = "  tidemark init --mongodb \"$MONGODB_URL\" --database shop --postgres \"$POSTGRES_URL\" > tidemark.yaml\n" +
		"  tidemark check\n  tidemark run"
	completionExample = "  source <(tidemark completion bash)\n  tidemark completion zsh > \"${fpath[1]}/_tidemark\"\n" +
		"  tidemark completion fish > ~/.config/fish/completions/tidemark.fish"
)

// addHelp gives the commands their completions, and examples to those that only hold others.
func (a *app) addHelp(root *cobra.Command) {
	root.Example = rootExample
	root.InitDefaultCompletionCmd()
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.RegisterFlagCompletionFunc("log-format", words("text", "json"))
	_ = root.RegisterFlagCompletionFunc("log-level", words("debug", "info", "warn", "error"))
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" { // whose own commands have theirs in their text
			cmd.Example = completionExample
		} else {
			a.completeCommand(cmd)
		}
	}
}

func words(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) completeCommand(cmd *cobra.Command) {
	var examples []string
	for _, child := range cmd.Commands() {
		a.completeCommand(child)
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	if cmd.Example == "" {
		cmd.Example = strings.Join(examples, "\n")
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	if strings.Contains(cmd.Use, "[SINK") {
		cmd.ValidArgsFunction = a.completeSink
	}
}

// completeSink offers the file's sinks, and their tables to a command that takes one.
func (a *app) completeSink(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	file, err := config.Load(a.path)
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	offer := func(name string) {
		if strings.HasPrefix(name, typed) && printable(name) == name {
			names = append(names, name)
		}
	}
	for _, sink := range file.Sinks {
		offer(sink.Name)
		for _, table := range sink.Postgres.Tables {
			if strings.Contains(cmd.Use, ".TABLE") {
				offer(sink.Name + "." + strings.Join(identifier(table.Schema, table.Name), "."))
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
