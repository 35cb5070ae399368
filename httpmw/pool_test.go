package httpmw

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

type closeWatcher struct {
	net.Conn
	closed chan struct{}
}

func (c closeWatcher) Close() error {
	close(c.closed)
	return nil
}

func (c closeWatcher) isClosed() bool {
	synctest.Wait()
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func TestPoolClosesOnlyWiresThatNobodyUses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := new(pool)
		spare, busy := closeWatcher{closed: make(chan struct{})}, closeWatcher{closed: make(chan struct{})}
		p.put(&wire{Conn: spare})
		w := &wire{Conn: busy}
		for range 3 * maxIdleTime / time.Second {
			time.Sleep(time.Second / 2)
			p.put(w)
			time.Sleep(time.Second / 2)
			if p.pop() != w || busy.isClosed() {
				t.Fatal("a busy wire was dropped")
			}
		}
		if !spare.isClosed() {
			t.Error("a spare wire was kept")
		}
		p.put(w)
		if time.Sleep(maxIdleTime - time.Nanosecond); busy.isClosed() {
			t.Error("a wire was closed early")
		}
		if time.Sleep(time.Nanosecond); !busy.isClosed() {
			t.Error("the last wire was kept")
		}
	})
}
