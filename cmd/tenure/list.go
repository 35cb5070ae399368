package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"
)

func listCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the elections, and who leads each", Args: takes(0, 0)}
	asJSON := cmd.Flags().Bool("json", false, "print an array in JSON")
	cmd.RunE = g.action(func(ctx context.Context, c *client, _ []string) error {
		elections, err := c.elections(ctx)
		if err != nil {
			return err
		}
		summaries := summarizeAll(elections)
		rows := [][]string{summaryHeader}
		var unreadable error
		for _, s := range summaries {
			rows = append(rows, s.row())
			unreadable = cmp.Or(unreadable, s.err())
		}
		if *asJSON {
			return cmp.Or(printJSON(summaries), unreadable)
		}
		return cmp.Or(printTable(rows), unreadable)
	})
	return cmd
}
