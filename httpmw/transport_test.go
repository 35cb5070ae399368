package httpmw_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// TestConnections is about the connections that Proxy keeps when it has no transport of the user's.
func TestConnections(t *testing.T) {
	runBehaviours(t, []func(*cluster){
		informationalResponsesAreNotRelayed,
		textFromMiddlewareCannotEndALine,
		largeHeadArrivesWhole,
		concurrentClientsGetTheirOwnReplies,
	}, frameworks[:1], http1, http1TLS)
}

// On real time, a transport drops a connection whose writer is held up for 50 ms.
func TestConnectionsOnFakeTime(t *testing.T) {
	for _, behaviour := range []func(*cluster){
		oneConnectionServesQuickAndSlowRequestsUntilTheTermEnds,
		connectionInUseAtStopIsNotKept,
		responseThatComesWithTheGoAhead,
		unreachableLeaderIsLoggedWithTheCause,
	} {
		t.Run(nameOf(behaviour), func(t *testing.T) { onFakeTime(t, frameworks[0], http1, behaviour) })
	}
}

// countConns makes the next node count the connections that it has accepted, and
// those that are still open.
func (c *cluster) countConns() (accepted, open *atomic.Int64) {
	accepted, open = new(atomic.Int64), new(atomic.Int64)
	c.server = func(s *http.Server) {
		c.server = nil
		s.ConnState = func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				accepted.Add(1)
				open.Add(1)
			case http.StateClosed:
				open.Add(-1)
			}
		}
	}
	return accepted, open
}

func oneConnectionServesQuickAndSlowRequestsUntilTheTermEnds(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(150 * time.Millisecond)
		}
		echo(w, r)
	}
	accepted, open := c.countConns()
	a, b := c.pair()
	for _, path := range []string{"/", "/slow", "/"} {
		c.wantEcho(c.get(b.url+path), a, "")
		c.wantEcho(c.post(b.url+path, pattern(64<<10)), a, pattern(64<<10))
		c.want(c.do(c.request(http.MethodHead, b.url+path, nil)), 200, "")
	}
	equal(c, "connections", accepted.Load(), 1)
	c.resign(a)
	testenv.Eventually(c, "the connection to close", func() bool { return open.Load() == 0 })
}

func connectionInUseAtStopIsNotKept(c *cluster) {
	finish := make(chan struct{})
	c.app = func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			<-finish
		}
	}
	_, open := c.countConns()
	a, b := c.pair()
	slow := later(func() reply { return c.get(b.url + "/slow") })
	c.arrived(a, 1)
	c.want(c.get(b.url), 200, "")
	testenv.Must(c, b.Stop(c.Context()))
	testenv.Eventually(c, "the idle connection to close", func() bool { return open.Load() == 1 })
	close(finish)
	c.want(<-slow, 200, "")
	testenv.Eventually(c, "the other to close", func() bool { return open.Load() == 0 })
}

// The hold ends during the third attempt to connect.
func unreachableLeaderIsLoggedWithTheCause(c *cluster) {
	c.election = shortTTL
	c.options = append(c.options, httpmw.WithMaxWait(12*time.Second), httpmw.WithDial(func(ctx context.Context, _, _ string) (net.Conn, error) {
		basics.Sleep(ctx, 5*time.Second)
		return nil, os.ErrDeadlineExceeded
	}))
	_, b := c.pair()
	c.want(c.get(b.url), 503, "no_leader")
	equal(c, "log lines with the cause", c.log.count(`error="i/o timeout"`), 1)
}

// scriptedLeader returns a follower whose leader confirms each request, and leaves
// the rest of the conversation to respond.
func (c *cluster) scriptedLeader(respond func(conn net.Conn, path string)) *node {
	l, address := c.listenForNodes()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			context.AfterFunc(c.Context(), func() { _ = conn.Close() })
			go func() {
				in := bufio.NewReader(conn)
				for r, err := http.ReadRequest(in); err == nil; r, err = http.ReadRequest(in) {
					fmt.Fprint(conn, "HTTP/1.1 100 Go on\r\nVia: 1.1 sidecar\r\n\r\n")
					if _, err := io.Copy(io.Discard, r.Body); err == nil {
						c.runs.Add(1)
						respond(conn, r.URL.Path)
					}
				}
			}()
		}
	}()
	c.add("a", leader.WithAddress(address))
	return c.add("b")
}

func rawResponse(status, body string) string {
	return fmt.Sprintf("HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s", status, len(body), body)
}

// A peer that is no guard may answer before it has the body, and still need it.
func responseThatComesWithTheGoAhead(c *cluster) {
	l, address := c.listenForNodes()
	received := make(chan string, 1)
	go func() {
		defer close(received)
		conn, err := l.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 100 Continue\r\n\r\n"+rawResponse("202 Accepted", "early"))
			_ = conn.SetDeadline(time.Now().Add(testenv.Patience))
			body, _ := io.ReadAll(r.Body)
			received <- string(body)
		}
	}()
	c.add("a", leader.WithAddress(address))
	c.want(c.post(c.add("b").url, "late"), 202, "early")
	equal(c, "the body", <-received, "late")
}

func largeHeadArrivesWhole(c *cluster) {
	value := strings.Repeat("0123456789", 50_000)
	c.app = func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Large") == value) }
	_, b := c.pair()
	c.want(c.get(b.url), 200, "false")
	c.want(c.get(b.url, "Large", value), 200, "true")
	c.want(c.get(b.url), 200, "false")
}

func concurrentClientsGetTheirOwnReplies(c *cluster) {
	const clients, each = 8, 40
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(15 * time.Millisecond)
		}
		echo(w, r)
	}
	a, b := c.pair()
	var load, halfway sync.WaitGroup
	halfway.Add(clients)
	for client := range clients {
		load.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for i := range each {
				if i == each/2 {
					halfway.Done()
				}
				body := strings.Repeat(fmt.Sprintf("%d-%02d ", client, i), []int{0, 1, 1, 2000, 14_000}[random.IntN(5)])
				got := c.post(b.url+[]string{"/", "/", "/", "/slow"}[random.IntN(4)], body)
				if got.err != nil || got.code != http.StatusOK || got.body != body {
					c.Errorf("sent %.20q, got %d %.20q (%v)", body, got.code, got.body, got.err)
				}
			}
		})
	}
	halfway.Wait()
	c.resign(a)
	load.Wait()
	c.wantRuns(clients * each)
}

func informationalResponsesAreNotRelayed(c *cluster) {
	c.before = func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Request-Id", "7") }
	b := c.scriptedLeader(func(conn net.Conn, path string) {
		fmt.Fprint(conn, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"+rawResponse("200 OK", path))
	})
	got := c.get(b.url + "/page")
	c.want(got, 200, "/page")
	equal(c, "the follower's own header", got.header.Get("Request-Id"), "7")
}

func textFromMiddlewareCannotEndALine(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%q", r.Header["Injected"]) }
	c.options = append(c.options, httpmw.WithMaxWait(0))
	c.add("a")
	const text = "x\r\nInjected: 1"
	for name, change := range map[string]func(*http.Request){
		"value":  func(r *http.Request) { r.Header.Set("User", text) },
		"name":   func(r *http.Request) { r.Header["Injected:"] = []string{"1"} },
		"client": func(r *http.Request) { r.RemoteAddr = "[" + text + "]:1" },
		"host":   func(r *http.Request) { r.Host = text },
		"target": func(r *http.Request) { r.RequestURI = "/ HTTP/1.1\r\nInjected: 1\r\nX:" },
	} {
		c.before = func(_ http.ResponseWriter, r *http.Request) { change(r) }
		got := c.get(c.add(name).url)
		testenv.Must(c, got.err)
		equal(c, name+" passed for a header", got.code == http.StatusOK && got.body != "[]", false)
	}
}
