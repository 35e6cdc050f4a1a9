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

// addHelp adds shell completions to the commands, and examples to those that only group other commands.
func (a *app) addHelp(root *cobra.Command) {
	root.Example = rootExample
	root.InitDefaultCompletionCmd()
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.RegisterFlagCompletionFunc("log-format", fixedChoices("text", "json"))
	_ = root.RegisterFlagCompletionFunc("log-level", fixedChoices("debug", "info", "warn", "error"))
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" { // its subcommands have examples in their descriptions
			cmd.Example = completionExample
		} else {
			a.addCommandHelp(cmd)
		}
	}
}

func fixedChoices(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) addCommandHelp(cmd *cobra.Command) {
	var examples []string
	for _, child := range cmd.Commands() {
		a.addCommandHelp(child)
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
	file, err := config.Load(a.configPath)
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
