package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"github.com/redis/go-redis/v9"
)

var errClosed = errors.New("the store is closed")

// answered reports whether a command that ended with err got a reply from Redis.
func answered(err error) bool {
	_, refused := errors.AsType[redis.Error](err)
	return err == nil || refused
}

// transient reports whether err may end with a newer vote, or in a moment.
func transient(err error) bool {
	if !answered(err) {
		return !errors.Is(err, errClosed)
	}
	return slices.ContainsFunc([]string{"NOTVOTED", "READONLY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING"},
		func(code string) bool { return redis.HasErrorPrefix(err, code) })
}

// explain wraps err, and names the likely fix if a wrong kind of URL or client can cause it.
func (s *Store) explain(err error) error {
	var hint string
	op, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case s.quorum == nil && redis.HasErrorPrefix(err, "MOVED"):
		hint = " (this server is a node of a Cluster: use redis+cluster:// or a redis.ClusterClient)"
	case s.quorum == nil && redis.HasErrorPrefix(err, "unknown command"):
		hint = " (if this server is a Sentinel, use redis+sentinel:// or WithSentinels)"
	case s.reached.Load(), answered(err), errors.Is(err, errClosed), errors.Is(err, context.Canceled), isNetwork && op.Op == "dial":
		// TLS is not the cause.
	case s.usesTLS:
		hint = " (no TLS connection has worked yet: if the server has no TLS, use redis:// and not rediss://, or leave out TLSConfig)"
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		hint = " (if the server requires TLS, use rediss:// or a TLSConfig)"
	}
	return fmt.Errorf("redisstore: %w%s", err, hint)
}
