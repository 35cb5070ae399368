// Package leaks fails a package's tests if they leave goroutines behind.
package leaks

import (
	"testing"

	"go.uber.org/goleak"
)

// Main runs the tests and then looks for goroutines, other than those that are within
// one of the named functions or that belong to the runtime or to go-redis.
func Main(m *testing.M, ignored ...string) {
	opts := []goleak.Option{
		// The runtime shows this goroutine whenever a collection has left it work to do.
		goleak.IgnoreAnyFunction("runtime.runCleanups"),
		// After many failed dials go-redis probes once a second, and sleeps through Close.
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
	}
	for _, function := range ignored {
		opts = append(opts, goleak.IgnoreAnyFunction(function))
	}
	goleak.VerifyTestMain(m, opts...)
}
