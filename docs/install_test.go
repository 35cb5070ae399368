package docs

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

// This fetches the last commit from the local repository, as a user would from GitHub.
func TestNewUserGetsAWorkingProgramAndCommand(t *testing.T) {
	server := testenv.StartRedis(t)
	root, err := filepath.Abs("..")
	testenv.Must(t, err)
	head, err := exec.Command("git", "rev-parse", "HEAD").Output()
	testenv.Must(t, err)
	version, dir := "@"+strings.TrimSpace(string(head)), t.TempDir()
	env := []string{
		"GOPRIVATE=" + module, "GOBIN=" + dir, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + root + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}

	addr := testenv.FreeAddr(t)
	program := sample.FindStringSubmatch(files(t, ".md")["../README.md"])[1]
	program = strings.NewReplacer("127.0.0.1:6379", server.Addr, "router.Run()", fmt.Sprintf("router.Run(%q)", addr)).Replace(program)
	if !strings.Contains(program, server.Addr) || !strings.Contains(program, addr) {
		t.Fatal("the README's program no longer has the addresses that this test replaces")
	}
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	goCommand(t, dir, env, "mod", "init", "example.com/service")
	goCommand(t, dir, env, "get", module+version)
	goCommand(t, dir, env, "install", "-mod=mod", ".")
	goCommand(t, dir, env, "install", module+"/cmd/tenure"+version)

	service := testenv.Start(t, exec.Command(filepath.Join(dir, "service")))
	var reply []byte
	testenv.Eventually(t, "the program to lead", func() bool {
		resp, err := http.Post("http://"+addr+"/invoices", "", nil)
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		reply, err = io.ReadAll(resp.Body)
		return err == nil && resp.StatusCode == http.StatusOK
	})
	words := strings.Fields(string(reply))
	list, err := exec.Command(filepath.Join(dir, "tenure"), "list", "--store", server.URL()).CombinedOutput()
	if token := words[len(words)-1]; err != nil || !strings.Contains(string(list), token) {
		t.Errorf("the program answers %q, and the command (%v):\n%s", reply, err, list)
	}
	service.Terminate()
}
