package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
)

// stderr hides passwords, which an error may quote from a misplaced argument.
var stderr io.Writer = redactor{os.Stderr}

var (
	// A URL's password may hold any character, and stand without a user or a colon. One with
	// a space is not followed past a slash, where the next URL of a message may begin.
	urlPassword   = regexp.MustCompile(`(://(?:[^:/@\s]*:)?)(?:\S*|[^"/\n]*)@`)
	namedPassword = regexp.MustCompile(`(?i)(password *= *)[^&\s"]+`)
)

func init() { urlPassword.Longest() }

type redactor struct{ w io.Writer }

func (r redactor) Write(p []byte) (int, error) {
	text := urlPassword.ReplaceAll(p, []byte("${1}xxxxx@"))
	_, err := r.w.Write(namedPassword.ReplaceAll(text, []byte("${1}xxxxx")))
	return len(p), err
}

// escape replaces each character that a terminal would not show as itself by its
// escape in JSON. Names and IDs come from a store that any node may write to.
func escape(text, keep string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) || strings.ContainsRune(keep, r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

func printable(text string) string      { return escape(text, "") }
func printableLines(text string) string { return escape(text, "\n\t") }

// say prints one line for people.
func say(line string) error {
	_, err := fmt.Println(printable(line))
	return err
}

// printJSON prints value on one line.
func printJSON[T any](value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return say(string(data))
}

// printTable prints rows in columns, with a dash in each empty cell.
func printTable(rows [][]string) error {
	out := bufio.NewWriter(os.Stdout)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return cmp.Or(table.Flush(), out.Flush())
}
