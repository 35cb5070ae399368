package testenv

import (
	"os"
	"testing"
)

const mainVariable = "TENURE_TEST_MAIN"

// Main is the TestMain of a program whose tests call [StartMain].
func Main(m *testing.M, main func()) {
	if os.Getenv(mainVariable) != "" {
		main()
		return
	}
	m.Run()
}

// StartMain starts the program under test as a process, with these arguments.
func StartMain(tb testing.TB, args ...string) *Process {
	tb.Helper()
	cmd := Self(mainVariable + "=1")
	cmd.Args = append(cmd.Args, args...)
	return Start(tb, cmd)
}
