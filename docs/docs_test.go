// Package docs checks the manual against the code.
package docs

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

const module = "github.com/tenure/tenure"

var (
	sample = regexp.MustCompile("(?s)```go\n(.*?)```")
	link   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	// A heading's anchor is its words in lower case, joined by hyphens.
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// files returns the contents of the repository's files with this extension.
func files(t *testing.T, ext string) map[string]string {
	found := map[string]string{}
	testenv.Must(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = string(text)
		return err
	}))
	return found
}

// squeeze makes code comparable, whatever its layout.
func squeeze(code string) string { return " " + strings.Join(strings.Fields(code), " ") + " " }

// A sample is either a whole program, or an excerpt from code that is compiled.
func TestSamplesCompile(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(squeeze(text))
	}
	var programs []string
	for page, text := range files(t, ".md") {
		for _, match := range sample.FindAllStringSubmatch(text, -1) {
			if strings.HasPrefix(match[1], "package main") {
				programs = append(programs, match[1])
			} else if !strings.Contains(code.String(), squeeze(match[1])) {
				t.Errorf("%s has a sample that no Go file has:\n%s", page, match[1])
			}
		}
	}
	if len(programs) == 0 {
		t.Fatal("found no program")
	}
	vetInOtherModule(t, programs)
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(sample.ReplaceAllString(text, ""), -1) {
			target, anchor := filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page))), match[2]
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}

func anchors(page string) (found []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}

func TestPackagesBringOnlyWhatTheyNeed(t *testing.T) {
	heavy := regexp.MustCompile(`gin-gonic|asynq|go\.uber\.org/fx|go-redis|zookeeper|pgx|cobra|prometheus|k8s\.io`)
	for pkg, needs := range map[string][]string{
		"leader/redisstore": {"go-redis"},
		"leader/zkstore":    {"zookeeper"},
		"leader/pgstore":    {"pgx"},
		"leader/kubestore":  nil,
		"leader/leadertest": nil,
		"fence/pgfence":     {"pgx"},
		"fence/redisfence":  {"go-redis"},
		"schedule":          nil,
		"shard":             nil,
		"httpmw":            nil,
		"ginmw":             {"gin-gonic"},
		"asynqmw":           {"asynq", "go-redis"},
		"fxmodule":          {"go-redis", "go.uber.org/fx"},
	} {
		deps := goCommand(t, "..", nil, "list", "-deps", "./"+pkg)
		if found := slices.Compact(slices.Sorted(slices.Values(heavy.FindAllString(deps, -1)))); !slices.Equal(found, needs) {
			t.Errorf("%s links %q, want %q", pkg, found, needs)
		}
	}
	modules := goCommand(t, "..", nil, "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./leader")
	if strings.TrimSpace(strings.ReplaceAll(modules, module, "")) != "" {
		t.Errorf("package leader needs more than the standard library:\n%s", modules)
	}
}

// vetInOtherModule compiles programs in a module that requires ours.
func vetInOtherModule(t *testing.T, programs []string) {
	t.Helper()
	root, err := filepath.Abs("..")
	testenv.Must(t, err)
	sums, err := os.ReadFile("../go.sum")
	testenv.Must(t, err)
	tree := map[string]string{
		"go.mod": fmt.Sprintf("module example.com/user\ngo 1.26.0\nrequire %s v0.0.0\nreplace %[1]s => %q\n", module, root),
		"go.sum": string(sums),
	}
	for i, program := range programs {
		tree[fmt.Sprintf("program%d/main.go", i)] = program
	}
	dir := t.TempDir()
	for name, text := range tree {
		path := filepath.Join(dir, name)
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	goCommand(t, dir, nil, "vet", "-mod=mod", "./...")
}

// goCommand runs the go command with further environment variables, and returns its output.
func goCommand(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, slices.Concat(os.Environ(), []string{"GOWORK=off"}, env), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}
