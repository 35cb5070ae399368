package pgstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/internal/sqlstate"
)

// The timeouts follow the shortest TTL among the store's elections, within these bounds.
const (
	minPace = time.Second
	maxPace = 15 * time.Second
)

var errClosed = errors.New("pgstore: the store is closed")

// A client has what the connections of one store share.
type client struct {
	config *pgxpool.Config
	open   context.Context // ends when the store is closed
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	// generation rises when a connection fails. The others are then replaced too:
	// they may be just as dead, or lead to a server that is no longer the primary.
	generation atomic.Int64

	mu  sync.Mutex
	ttl time.Duration
}

func newClient(config *pgxpool.Config) *client {
	c := &client{config: config, ttl: maxPace}
	c.open, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *client) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.tasks.Wait()
}

// start runs a task that ends with the store, unless that has already happened.
func (c *client) start(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() == nil {
		c.tasks.Go(task)
	}
}

func (c *client) keepUpWith(ttl time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ttl = min(c.ttl, max(ttl, minPace))
}

// connectTimeout allows one host a TTL, since a handshake takes up to eight round
// trips and each may take a tenth of it.
func (c *client) connectTimeout() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ttl
}

// replyTimeout is how long a connection may stay silent. A leader whose renewal has
// waited that long still has time for another on a new connection.
func (c *client) replyTimeout() time.Duration { return c.connectTimeout() / 3 }

// A conn is a connection to the primary.
type conn struct {
	*pgx.Conn
	beforeClose func(*pgx.Conn)
	generation  int64
	pooled      bool            // a pooler stands between, so the session is not this connection's own
	prepared    map[string]bool // the names of statements
}

// connect makes a connection as a pool with this configuration would.
func (c *client) connect(ctx context.Context, from *pgxpool.Config, notified pgconn.NotificationHandler) (*conn, error) {
	config, timeout := from.ConnConfig.Copy(), c.connectTimeout()
	ctx, cancel := context.WithTimeout(ctx, timeout*time.Duration(2+len(config.Fallbacks)))
	defer cancel()
	if from.BeforeConnect != nil {
		if err := from.BeforeConnect(ctx, config); err != nil {
			return nil, fmt.Errorf("the pool's BeforeConnect: %w", err)
		}
	}
	if config.ConnectTimeout <= 0 || config.ConnectTimeout > timeout {
		config.ConnectTimeout = timeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "tenure"
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.OnNotification = notified
	config.BuildContextWatcherHandler = func(pc *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: pc.Conn()}
	}
	cn := &conn{beforeClose: from.BeforeClose, generation: c.generation.Load(), prepared: map[string]bool{}}
	validate := config.ValidateConnect
	config.ValidateConnect = func(ctx context.Context, pc *pgconn.PgConn) error {
		if err := cn.examine(ctx, pc); err != nil || validate == nil {
			return err
		}
		return validate(ctx, pc)
	}
	var err error
	if cn.Conn, err = pgx.ConnectConfig(ctx, config); err != nil {
		return nil, err
	}
	if from.AfterConnect != nil {
		if err := from.AfterConnect(ctx, cn.Conn); err != nil {
			cn.close()
			return nil, fmt.Errorf("the pool's AfterConnect: %w", err)
		}
	}
	return cn, nil
}

// ignore handles the notifications that a pooler leaks from other clients. pgx would keep them.
func ignore(*pgconn.PgConn, *pgconn.Notification) {}

// examine refuses a server that takes no writes, upon which pgx tries the next host.
func (cn *conn) examine(ctx context.Context, pc *pgconn.PgConn) error {
	rows, err := query(ctx, pc, "SELECT pg_is_in_recovery(), current_setting('transaction_read_only'), pg_backend_pid()")
	switch {
	case err != nil:
		return err
	case len(rows) == 0:
		return errors.New("the server returned no row")
	case string(rows[0][0]) == "t":
		return errors.New("the server is a standby: name the primary in the URL, or all the hosts")
	case string(rows[0][1]) == "on":
		return errors.New("the server is read-only: turn default_transaction_read_only off, or name the primary in the URL")
	}
	// A pooler makes up the process ID that it gives to its client.
	cn.pooled = string(rows[0][2]) != strconv.FormatUint(uint64(pc.PID()), 10)
	return nil
}

func (cn *conn) close() {
	if cn.beforeClose != nil {
		cn.beforeClose(cn.Conn)
	}
	ctx, cancel := context.WithTimeout(context.Background(), minPace)
	defer cancel()
	_ = cn.Close(ctx)
	// After a timeout pgx would keep the socket, and wait for the server to hang up.
	_ = cn.PgConn().Conn().Close()
}

// explain adds the server's name and the likely fix to err.
func (c *client) explain(err error) error {
	var fix string
	switch sqlstate.Of(err) {
	case sqlstate.InvalidPassword, sqlstate.InvalidAuthorization:
		fix = ": check the user and password, and that pg_hba.conf admits them"
	case sqlstate.InvalidCatalogName:
		fix = ": create the database, or correct its name in the URL"
	case sqlstate.InsufficientPrivilege, sqlstate.InvalidSchemaName:
		fix = ": have an owner run pgstore.Schema in a schema on the role's search_path, and grant the role CONNECT, " +
			"USAGE on that schema, and SELECT, INSERT, UPDATE and DELETE on tenure_entries and tenure_epoch"
	case sqlstate.UndefinedColumn, sqlstate.UndefinedFunction, sqlstate.DatatypeMismatch,
		sqlstate.InvalidColumnReference, sqlstate.NotNullViolation:
		fix = ": tenure_entries or tenure_epoch has other columns than in pgstore.Schema: rename that table, " +
			"or put another schema first on the search_path"
	case sqlstate.LockNotAvailable:
		fix = ": another transaction has locked tenure_entries or tenure_epoch: find it in pg_stat_activity, and end it"
	}
	config := c.config.ConnConfig
	return fmt.Errorf("pgstore: %s: %w%s", net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))), err, fix)
}
