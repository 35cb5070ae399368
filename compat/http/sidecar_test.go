package http_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

// A sidecar starts a proxy in front of the application at app, and returns its address.
type sidecar func(t *testing.T, app string) string

func noSidecar(_ *testing.T, app string) string { return app }

func haproxy(t *testing.T, app string) string {
	addr := testenv.FreeAddr(t)
	startProxy(t, addr, fmt.Sprintf(`
global
	maxconn 200
	nbthread 1
listen app
	mode http
	timeout connect 1s
	timeout client 1m
	timeout server 1m
	retries 0
	bind %s
	server app %s
`, addr, app), "haproxy", "-db", "-f")
	return addr
}

// nginx has the lines that docs/deploying.md asks for.
func nginx(t *testing.T, app string) string {
	addr, dir := testenv.FreeAddr(t), t.TempDir()
	startProxy(t, addr, fmt.Sprintf(`
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	client_max_body_size 0;
	map "$upstream_connect_time $http_tenure_forward" $tenure_refused {
		"~^- 1 \d+ (?<nonce>[0-9a-f]+) " "$nonce wait";
	}
	server {
		listen %s;
		location / {
			proxy_pass http://%s;
			proxy_http_version 1.1;
			proxy_set_header Host $http_host;
			proxy_set_header Upgrade $http_upgrade;
			proxy_set_header Connection $http_connection;
			proxy_buffering off;
			add_header Tenure-Refused $tenure_refused always;
		}
	}
}
`, addr, app), "nginx", "-e", "stderr", "-p", dir, "-c")
	return addr
}

// startProxy runs program with the path of config as its last argument.
func startProxy(t *testing.T, addr, config, program string, args ...string) {
	file := filepath.Join(t.TempDir(), "config")
	testenv.Must(t, os.WriteFile(file, []byte(config), 0o600))
	if _, err := exec.LookPath(program); err != nil {
		program = "/usr/sbin/" + program // Debian puts that on root's PATH alone.
	}
	testenv.Start(t, exec.Command(program, append(args, file)...))
	testenv.WaitForPort(t, addr)
}
