package pgstore

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	errSyntax = errors.New("the URL is not valid: write it like postgres://user:password@host:5432/database, " +
		"with / ? # % @ and spaces in the password percent-encoded")

	// urlPattern splits a URL where pgx does: into scheme, login, hosts with path, and query.
	urlPattern = regexp.MustCompile(`(?is)^(postgres(?:ql)?://)([^@/]*@)?([^?]*)(.*)$`)
	// settingPattern matches the name of a server's setting.
	settingPattern = regexp.MustCompile(`^[\w.]+$`)
)

// parseConfig is pgxpool.ParseConfig with errors that never show a password. It also
// refuses what pgx would misread so that a later error showed one.
func parseConfig(url string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	if parts := urlPattern.FindStringSubmatch(url); parts != nil {
		scheme, login, place, query := parts[1], parts[2], parts[3], parts[4]
		if strings.Contains(place, "@") {
			return nil, errSyntax
		}
		url = strings.ToLower(scheme) + login + strings.TrimRight(place, "/") + query
	}
	c, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, withoutInput(err)
	}
	// pgx takes the text before any = for a setting, also in a URL of another scheme.
	for name := range c.ConnConfig.RuntimeParams {
		if !settingPattern.MatchString(name) {
			return nil, errSyntax
		}
	}
	return c, nil
}

// withoutInput leaves out the URL that pgx quotes, whose password it masks only if
// the URL is well formed.
func withoutInput(err error) error {
	parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errSyntax
	}
	parseErr.ConnString = ""
	cause := strings.TrimPrefix(parseErr.Error(), "cannot parse ``: ")
	if strings.HasPrefix(cause, "failed to parse as") { // the rest quotes what it could not parse
		return errSyntax
	}
	return fmt.Errorf("%s: %w", cause, errSyntax)
}
