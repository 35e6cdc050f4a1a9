package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

const rootExample = "  tidemark init --mongodb \"$MONGODB_URL\" --database shop --postgres \"$POSTGRES_URL\" > tidemark.yaml\n" +
	"  tidemark check\n  tidemark run"

// builtInExamples has the examples of the commands that cobra adds.
var builtInExamples = map[string]string{
	"help":       "  tidemark help verify\n  tidemark help dlq retry",
	"bash":       "  source <(tidemark completion bash)",
	"zsh":        `  tidemark completion zsh > "${fpath[1]}/_tidemark"`,
	"fish":       "  tidemark completion fish > ~/.config/fish/completions/tidemark.fish",
	"powershell": "  tidemark completion powershell | Out-String | Invoke-Expression",
}

// addHelp adds shell completions to the commands, and examples to those that only group other commands.
func (a *app) addHelp(root *cobra.Command) {
	root.Example = rootExample
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	const noFiles = cobra.ShellCompDirectiveNoFileComp
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.RegisterFlagCompletionFunc("log-format", cobra.FixedCompletions([]string{"text", "json"}, noFiles))
	_ = root.RegisterFlagCompletionFunc("log-level", cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, noFiles))
	for _, cmd := range root.Commands() {
		a.addCommandHelp(cmd)
	}
}

func (a *app) addCommandHelp(cmd *cobra.Command) {
	var examples []string
	for _, child := range cmd.Commands() {
		a.addCommandHelp(child)
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = cmp.Or(cmd.Example, builtInExamples[cmd.Name()], strings.Join(examples, "\n"))
	if cmd.ValidArgs != nil || cmd.ValidArgsFunction != nil {
		return
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	if strings.Contains(cmd.Use, "SINK") {
		cmd.ValidArgsFunction = a.completeSink
	}
}

// completeSink offers the file's sinks, and their tables and views to a command that takes one.
func (a *app) completeSink(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	set, err := config.LoadSet(a.configPath)
	if err != nil || (len(args) > 0 && !strings.Contains(cmd.Use, "[SINK...]")) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	for _, file := range set.Files {
		for _, sink := range file.Sinks {
			name := sink.Name
			if set.Directory {
				name = file.Name + "/" + name
			}
			names = append(names, name)
			if !strings.Contains(cmd.Use, "SINK[.") {
				continue
			}
			for _, table := range sink.Postgres.Tables {
				names = append(names, name+"."+strings.Join(identifier(table.Schema, table.Name), "."))
			}
			for _, view := range sink.Postgres.Views {
				names = append(names, name+"."+strings.Join(identifier(view.Schema, view.Name), "."))
			}
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) || printable(name) != name })
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  tidemark version",
		Args:    cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			fmt.Fprintf(a.out, "tidemark %s (%s, %s/%s)\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

// release is set by the linker, in make dist.
var release string

// version returns the release, or else the module's version, which the go command derives from the tag or the commit.
func version() string {
	built := "v0.0.0-devel"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		built = info.Main.Version
	}
	return cmp.Or(release, built)
}
