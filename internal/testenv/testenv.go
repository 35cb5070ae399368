// Package testenv gives tests real servers, real processes and faulty links, all
// on loopback. Everything it starts ends with the test.
package testenv

import (
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait for something that should happen. It is long, so
// that a busy machine makes a test slow and not wrong.
const Patience = 30 * time.Second

// Long skips the test under -short, which must need nothing but Go.
func Long(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs servers or real processes")
	}
}

// Eventually waits for cond, and fails the test if it does not come true. It looks
// less often as the wait grows, so that many waiting tests do not starve the servers.
func Eventually(tb testing.TB, what string, cond func() bool) {
	tb.Helper()
	for began := time.Now(); !cond(); time.Sleep(min(2*time.Millisecond+time.Since(began)/20, 50*time.Millisecond)) {
		if time.Since(began) > Patience {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Must fails the test if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// CloseLater closes c when the test ends.
func CloseLater(tb testing.TB, c io.Closer) { tb.Cleanup(func() { _ = c.Close() }) }

// FreeAddr returns a loopback address that stays the test's own, also while its
// server is down. The port is below those that the kernel hands out, and so is
// that port plus 10000, which Redis Cluster uses. A UDP socket reserves it against
// the tests of other packages.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	for range 1000 {
		port := 12000 + rand.IntN(10000)
		addr := "127.0.0.1:" + strconv.Itoa(port)
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		CloseLater(tb, reservation)
		if canBind(tb, port) {
			return addr
		}
	}
	tb.Fatal("no free port")
	return ""
}

// canBind does not listen: a child that is being started holds a copy of every
// socket for a moment, and a listening one would keep the port from its server.
func canBind(tb testing.TB, port int) bool {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	Must(tb, err)
	defer syscall.Close(fd)
	syscall.CloseOnExec(fd)
	Must(tb, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
