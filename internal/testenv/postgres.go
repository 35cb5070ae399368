package testenv

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Postgres is a real server that does not wait for its disk. The role postgres
// needs no password, and every other role does.
type Postgres struct {
	*Process
	Addr     string
	tb       testing.TB
	home     home
	settings []string
}

// StartPostgres starts a server with further settings, each "name=value". Subtests
// can share one, each with its own Database.
func StartPostgres(tb testing.TB, settings ...string) *Postgres {
	tb.Helper()
	p := newPostgres(tb, settings)
	p.initialize()
	p.home.write(tb, "data/pg_hba.conf", "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
	p.Restart()
	return p
}

// freshData is a tar archive of what initdb made. Unpacking that takes a fraction of
// the second of CPU time that initdb does.
var freshData struct {
	sync.Mutex
	archive []byte
}

// initialize makes the server's data directory.
func (p *Postgres) initialize() {
	p.tb.Helper()
	output := func(cmd *exec.Cmd) []byte {
		var complaints strings.Builder
		cmd.Stderr = &complaints
		out, err := cmd.Output()
		if err != nil {
			p.tb.Fatalf("%s: %v (make test installs the servers)\n%s", cmd, err, &complaints)
		}
		return out
	}
	freshData.Lock()
	defer freshData.Unlock()
	if freshData.archive == nil {
		output(p.command("initdb", "--no-sync", "--wal-segsize=1", "--username=postgres", "--encoding=UTF8", "--locale=C", "--auth=trust"))
		freshData.archive = output(p.home.command("tar", "-cf", "-", "data"))
		return
	}
	unpack := p.home.command("tar", "-xpf", "-")
	unpack.Stdin = bytes.NewReader(freshData.archive)
	output(unpack)
}

// StartStandby starts a standby of the primary at addr, which may be a Link to it.
func StartStandby(tb testing.TB, addr string, settings ...string) *Postgres {
	tb.Helper()
	p := newPostgres(tb, settings)
	Must(tb, Start(tb, p.command("pg_basebackup", "--no-sync", "--checkpoint=fast", "--write-recovery-conf",
		"--pgdata="+p.home.path("data"), "--dbname="+PostgresURL(addr))).Wait())
	p.Restart()
	return p
}

func newPostgres(tb testing.TB, settings []string) *Postgres {
	tb.Helper()
	Long(tb)
	p := &Postgres{Addr: FreeAddr(tb), tb: tb, home: newHome(tb)}
	host, port, _ := net.SplitHostPort(p.Addr)
	p.settings = append([]string{
		"listen_addresses=" + host, "port=" + port, "unix_socket_directories=", "password_encryption=scram-sha-256",
		"fsync=off", "max_wal_size=1GB", "shared_buffers=32MB", "max_connections=200", "dynamic_shared_memory_type=mmap",
	}, settings...)
	return p
}

// command prefers the program on the PATH. Debian keeps the server's programs off it.
func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(program); err != nil {
		if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program); len(found) > 0 {
			program = found[len(found)-1]
		}
	}
	cmd := p.home.command(program, args...)
	cmd.Env = append(os.Environ(), "PGDATA="+p.home.path("data"))
	return cmd
}

// Crash ends the server and its backends at once, without a checkpoint.
func (p *Postgres) Crash() {
	p.tb.Helper()
	p.Signal(syscall.SIGQUIT)
	_ = p.Wait() // any exit will do
}

// CrashBackend is CrashProcess for the process that serves a new connection.
func (p *Postgres) CrashBackend() {
	p.tb.Helper()
	conn, err := pgx.Connect(context.Background(), p.URL())
	Must(p.tb, err)
	defer conn.Close(context.Background())
	p.CrashProcess(int(conn.PgConn().PID()))
}

// CrashProcess kills one of the server's processes. The server then ends the others
// and recovers as from a crash, which CrashProcess waits for.
func (p *Postgres) CrashProcess(pid int) {
	p.tb.Helper()
	recoveries := func() int { return strings.Count(p.Output(), "ready to accept connections") }
	before := recoveries()
	Must(p.tb, syscall.Kill(pid, syscall.SIGKILL))
	Eventually(p.tb, "PostgreSQL to recover", func() bool { return recoveries() > before })
}

// Restart crashes the server if it runs, and starts it on the same data.
func (p *Postgres) Restart() {
	p.tb.Helper()
	if p.Process != nil {
		p.Crash()
	}
	var args []string
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	p.Process = Start(p.tb, p.command("postgres", args...))
	p.tb.Cleanup(p.Crash) // kill -9 would leave the backends and the shared memory behind
	Eventually(p.tb, "PostgreSQL at "+p.Addr, func() bool {
		time.Sleep(20 * time.Millisecond) // each attempt costs the server a process
		return TrySQL(p.URL(), "SELECT") == nil
	})
}

// Promote makes a standby a primary, and waits for that.
func (p *Postgres) Promote() {
	p.tb.Helper()
	SQL(p.tb, p.URL(), "SELECT pg_promote()")
}

// URL returns the URL of the database postgres.
func (p *Postgres) URL() string { return PostgresURL(p.Addr) }

// Database makes an empty database, and returns its URL.
func (p *Postgres) Database(tb testing.TB) string {
	tb.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	SQL(tb, p.URL(), "CREATE DATABASE "+name)
	return strings.Replace(p.URL(), "/postgres?", "/"+name+"?", 1)
}

// PostgresURL returns the URL of the database postgres on the servers at addrs. It
// ends in a query, so more parameters can follow an &.
func PostgresURL(addrs ...string) string {
	return "postgres://postgres@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
}

// TrySQL runs statements on a connection of their own.
func TrySQL(url, statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statements)
	return err
}

// SQL is TrySQL for statements that must succeed.
func SQL(tb testing.TB, url, statements string) {
	tb.Helper()
	Must(tb, TrySQL(url, statements))
}

// PostgresPool returns a pool with default options.
func PostgresPool(tb testing.TB, url string) *pgxpool.Pool {
	tb.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	Must(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

// StartPgBouncer starts PgBouncer in transaction mode before every database of the
// server at target, and returns its address.
func StartPgBouncer(tb testing.TB, target string) (addr string) {
	tb.Helper()
	Long(tb)
	addr = FreeAddr(tb)
	host, port, _ := net.SplitHostPort(addr)
	targetHost, targetPort, _ := net.SplitHostPort(target)
	h := newHome(tb)
	h.write(tb, "pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=%s port=%s user=postgres
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
`, targetHost, targetPort, host, port))
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer"
	}
	Start(tb, h.command(program, "pgbouncer.ini"))
	WaitForPort(tb, addr)
	return addr
}

// A home is the directory of a server that refuses to run as root. Under root it
// belongs to nobody, and so do the server's processes.
type home struct {
	dir   string
	owner *syscall.Credential // nil for the user who runs the test
}

func newHome(tb testing.TB) home {
	tb.Helper()
	dir, err := os.MkdirTemp("", "tenure-") // only its owner can enter tb.TempDir
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, os.RemoveAll(dir)) })
	if os.Geteuid() != 0 {
		return home{dir: dir}
	}
	nobody, err := user.Lookup("nobody")
	Must(tb, err)
	uid, err := strconv.Atoi(nobody.Uid)
	Must(tb, err)
	gid, err := strconv.Atoi(nobody.Gid)
	Must(tb, err)
	Must(tb, os.Chown(dir, uid, gid))
	return home{dir, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
}

func (h home) path(name string) string { return filepath.Join(h.dir, name) }

func (h home) write(tb testing.TB, name, text string) {
	tb.Helper()
	Must(tb, os.WriteFile(h.path(name), []byte(text), 0o644))
}

func (h home) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = h.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: h.owner}
	return cmd
}
