// Package sqlstate names the PostgreSQL error codes that Tenure tells apart.
package sqlstate

import "errors"

// The names are those of the appendix "PostgreSQL Error Codes".
const (
	NotNullViolation       = "23502"
	ReadOnlyTransaction    = "25006"
	InvalidAuthorization   = "28000"
	InvalidPassword        = "28P01"
	InvalidCatalogName     = "3D000"
	InvalidSchemaName      = "3F000"
	InsufficientPrivilege  = "42501"
	UndefinedColumn        = "42703"
	DatatypeMismatch       = "42804"
	UndefinedFunction      = "42883"
	UndefinedTable         = "42P01"
	InvalidColumnReference = "42P10"
	LockNotAvailable       = "55P03"
)

// Of returns the code of the server's error in err, or "" if there is none. It
// understands the errors of pgx and of lib/pq.
func Of(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
