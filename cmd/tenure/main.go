// Command tenure shows and steers elections from a shell, and runs a command on one
// host at a time. Run "tenure help" for its usage, or see docs/command.md.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"time"
	_ "time/tzdata" // A spec's time zone must also be known in an image without any.

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
)

func main() {
	logging.Disable() // go-redis would print each failed dial beside our own error.
	logAt(slog.LevelWarn)
	err := newRoot().Execute()
	if err == nil {
		return
	}
	exit := exitError{code: 1, cause: err}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprintln(stderr, "tenure:", printableLines(exit.cause.Error()))
	}
	os.Exit(exit.code)
}

func logAt(level slog.Level) {
	slog.SetDefault(slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: level})))
}

// An exitError ends the program with a code of its own. Without a cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.cause) }

// globals are the flags that every subcommand takes.
type globals struct {
	url     string
	prefix  string
	timeout time.Duration
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "tenure",
		Short: "Show and steer leader elections, and run a command on one host at a time",
		Example: `  export TENURE_STORE=redis://localhost:6379
  tenure list
  tenure transfer billing web-2
  tenure run report --cron '@hourly' -- ./report.sh`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)

	// The variable is not the flag's default, because the help would show its password.
	g := &globals{}
	flags := root.PersistentFlags()
	flags.StringVar(&g.url, "store", "", "the store's `URL`: redis://, valkey://, zk://, postgres:// or kube://NAMESPACE (default $TENURE_STORE)")
	flags.StringVar(&g.prefix, "prefix", "", "the prefix that the nodes give to the store's WithPrefix")
	flags.DurationVar(&g.timeout, "timeout", 5*time.Second, "how long the store may take to answer")

	root.AddCommand(
		listCommand(g), statusCommand(g), watchCommand(g), historyCommand(g),
		transferCommand(g), cordonCommand(g), uncordonCommand(g),
	)
	root.AddCommand(runCommands(g)...)

	// Cobra takes the word after a flag that it does not know for the flag's value, as in "--json list".
	for _, name := range []string{"json", "force", "verbose"} {
		root.Flags().Bool(name, false, "")
		root.Flags().Lookup(name).Hidden = true
	}
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownTopics makes help and completion fail on an argument that they do not
// know. By default they succeed, and help repeats it with any password in it.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, topic []string) error {
				_, _, err := root.Find(topic)
				return err
			}
		case "completion":
			// Cobra checks the arguments only of a command that can run.
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	return cmp.Or(info.Main.Version, "unknown")
}
