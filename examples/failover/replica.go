package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/leader"
)

// serve is one replica. It prints its address once it knows a leader, and stops
// gracefully when its standard input is closed.
func serve(id, url string) error {
	store, err := openstore.Open(url, "")
	if err != nil {
		return err
	}
	defer store.Close()
	warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	e, err := leader.New(store, "failover-example", leader.WithID(id), leader.WithTTL(ttl), leader.WithLogger(warnings))
	if err != nil {
		return err
	}

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	leader := ginmw.New(e)
	router.Use(leader.Only())
	router.POST("/work", func(c *gin.Context) {
		token, _ := ginmw.Token(c)
		c.String(http.StatusOK, "%d", token)
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: router, ReadHeaderTimeout: time.Second}
	go server.Serve(listener) //nolint:errcheck // it returns when the server is closed

	if err := e.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if _, err := e.WaitForLeader(ctx); err != nil {
		return errors.Join(fmt.Errorf("%s found no leader within %v", id, patience), e.Status().Err)
	}
	fmt.Println(listener.Addr())

	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, e.Stop(context.Background()), server.Close())
}
