package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// runFlags are the flags and the arguments of `tidemark run`.
type runFlags struct {
	once, stay bool
	sinks      []string // empty for all
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [SINK...]",
		Short: "Run the streams until SIGINT or SIGTERM",
		Long: "Run every stream, or those of the named sinks, creating the tables and topics that are missing.\n" +
			"A second process with the same file stands by, and takes over when this one stops or dies.\n" +
			"With a directory, each file in it is a pipeline of its own. SIGHUP reads the files again, and restarts\n" +
			"only the streams whose settings have changed. If a file is wrong, all streams keep running as they are.",
		Example: "  tidemark run\n  tidemark run --once -c shop.yaml\n  tidemark run readmodel events\n  tidemark run --stay -c pipelines/",
		RunE: func(cmd *cobra.Command, args []string) error {
			if flags.once && flags.stay {
				return errors.New("--once exits when the streams have caught up, so it cannot be combined with --stay")
			}
			flags.sinks = args
			hangups := make(chan os.Signal, 1) // any number of signals during a reload lead to one more
			if !flags.once {
				signal.Notify(hangups, syscall.SIGHUP)
				defer signal.Ignore(syscall.SIGHUP) // a late one must not replace the exit code
			}
			return newSupervisor(a, flags).run(cmd.Context(), hangups)
		},
	}
	cmd.Flags().BoolVar(&flags.once, "once", false, "apply the changes that the source has committed so far, then exit")
	cmd.Flags().BoolVar(&flags.stay, "stay", false, "keep the process and its page up when every stream has halted")
	return cmd
}
