package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// ReleasedCommit is the last release, with which this code must share elections.
const ReleasedCommit = "9e38477"

// BuildReleased compiles the program in dir against the code of [ReleasedCommit], and
// returns the binary's path. The program may import the release's internal packages.
func BuildReleased(tb testing.TB, dir string) string {
	tb.Helper()
	Long(tb)
	tree := tb.TempDir()
	archive := filepath.Join(tree, "release.tar")
	root := strings.TrimSpace(run(tb, ".", "git", "rev-parse", "--show-toplevel"))
	run(tb, root, "git", "archive", "--output", archive, ReleasedCommit)
	run(tb, tree, "tar", "-xf", archive)
	Must(tb, os.CopyFS(filepath.Join(tree, "program"), os.DirFS(dir)))
	binary := filepath.Join(tree, "released")
	run(tb, tree, "go", "build", "-o", binary, "./program")
	return binary
}

// Build compiles the program in dir against the present code, and returns the binary's path.
func Build(tb testing.TB, dir string) string {
	tb.Helper()
	Long(tb)
	binary := filepath.Join(tb.TempDir(), "current")
	run(tb, dir, "go", "build", "-o", binary, ".")
	return binary
}

func run(tb testing.TB, dir, name string, args ...string) string {
	tb.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		tb.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
