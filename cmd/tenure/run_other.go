//go:build !unix

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func runCommands(*globals) []*cobra.Command {
	return []*cobra.Command{{
		Use:                "run",
		Short:              "Not on this system, which has no process groups",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("run needs the process groups of Unix, to end a command that has lost its lease")
		},
	}}
}
