package httpmw_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

var streamBehaviours = []func(*cluster){
	eventStreamThatHasNotBegun,
	stalledReaderDoesNotHoldHandover,
	webSocketFlowsAndEndsAtStepDown,
	bothDirectionsStreamAtOnce,
	stopEndsRelayedStreams,
}

// resign fails if a request holds up the handover: the drain timeout is a minute.
func (c *cluster) resign(n *node) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), testenv.Patience)
	defer cancel()
	testenv.Must(c, n.Resign(ctx))
}

func (c *cluster) wantLine(from *bufio.Reader, want string) {
	c.Helper()
	line, err := from.ReadString('\n')
	testenv.Must(c, err)
	equal(c, "line", line, want+"\n")
}

func eventsFlowAndEndAtStepDown(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "Text/Event-Stream; charset=utf-8")
		done := r.Context().Done()
		fmt.Fprintln(w, "data: first")
		w.(http.Flusher).Flush()
		<-done
		fmt.Fprintln(w, "data:", errors.Is(context.Cause(r.Context()), leader.ErrLeadershipLost))
	}
	a, b := c.pair()
	res, err := c.client.Get(b.url)
	testenv.Must(c, err)
	defer res.Body.Close()
	events := bufio.NewReader(res.Body)
	c.wantLine(events, "data: first")
	c.resign(a)
	c.wantLine(events, "data: true")
}

func eventStreamThatHasNotBegun(c *cluster) {
	c.app = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	a, b := c.pair()
	got := later(func() reply { return c.get(b.url, "Accept", "text/event-stream") })
	testenv.Eventually(c, "the handler", func() bool { return c.runs.Load() == 1 })
	c.resign(a)
	c.want(<-got, 502, "leadership_lost")
}

func stalledReaderDoesNotHoldHandover(c *cluster) {
	c.app = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.Copy(w, io.LimitReader(zeros{}, 1<<30))
	}
	a := c.add("a")
	res, err := c.client.Get(a.url)
	testenv.Must(c, err)
	defer res.Body.Close()
	c.resign(a)
}

// The client speaks HTTP/1.1, as WebSockets do, whatever the nodes speak.
func webSocketFlowsAndEndsAtStepDown(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		ctx := r.Context()
		if r.URL.Path == "/deaf" {
			ctx = context.Background()
		}
		for {
			kind, message, err := conn.Read(ctx)
			if err != nil || conn.Write(ctx, kind, message) != nil {
				return
			}
		}
	}
	c.options = append(c.options, httpmw.WithTransport(nil)) // a transport that is held to HTTP/2 cannot upgrade
	a, b := c.pair()
	var conns []*websocket.Conn
	for _, url := range []string{a.url, b.url, b.url + "/deaf"} {
		conn, _, err := websocket.Dial(c.Context(), url, nil) //nolint:bodyclose // Dial has closed it
		testenv.Must(c, err)
		defer func() { _ = conn.CloseNow() }()
		testenv.Must(c, conn.Write(c.Context(), websocket.MessageText, []byte("hello")))
		_, message, err := conn.Read(c.Context())
		testenv.Must(c, err)
		equal(c, "message", string(message), "hello")
		conns = append(conns, conn)
	}
	c.resign(a)
	for _, conn := range conns {
		_, _, err := conn.Read(c.Context())
		equal(c, "the socket is open", err == nil, false)
	}
}

// The client sends nothing until the response has begun.
func bothDirectionsStreamAtOnce(c *cluster) {
	if c.pipes == nil {
		c.options = append(c.options, httpmw.WithFirstByteWait(10*time.Millisecond))
	}
	c.app = func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	}
	_, b := c.pair()
	body, upload := io.Pipe()
	defer upload.Close()
	res, err := c.client.Do(c.request(http.MethodPost, b.url, body))
	testenv.Must(c, err)
	defer res.Body.Close()
	lines := bufio.NewReader(res.Body)
	for _, line := range []string{"one", "two"} {
		fmt.Fprintln(upload, line)
		c.wantLine(lines, line)
	}
}

func stopEndsRelayedStreams(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/socket":
			if conn, err := websocket.Accept(w, r, nil); err == nil {
				_, _, _ = conn.Read(r.Context())
				_ = conn.CloseNow()
			}
			return
		case "/quiet", "/unread":
			w.Header().Set("Content-Type", "text/event-stream")
			if w.(http.Flusher).Flush(); r.URL.Path == "/unread" {
				_, _ = io.Copy(w, io.LimitReader(zeros{}, 1<<30))
			}
		}
		<-r.Context().Done()
	}
	c.options = append(c.options, httpmw.WithTransport(nil))
	c.client.Timeout = 0 // only Stop may end them
	a, b := c.pair()
	conn, _, err := websocket.Dial(c.Context(), b.url+"/socket", nil) //nolint:bodyclose // Dial has closed it
	testenv.Must(c, err)
	defer func() { _ = conn.CloseNow() }()
	for _, path := range []string{"/quiet", "/unread"} {
		res, err := c.client.Get(b.url + path)
		testenv.Must(c, err)
		defer res.Body.Close()
	}
	notBegun := later(func() reply { return c.get(b.url, "Accept", "text/event-stream") })
	testenv.Eventually(c, "the handlers", func() bool { return c.runs.Load() == 4 })
	testenv.Must(c, b.Stop(c.Context()))
	testenv.Eventually(c, "the streams to end", func() bool { return a.active.Load()+b.active.Load() == 0 })
	c.want(<-notBegun, 502, "leader_failed")
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

// It does not run in parallel, so that it counts its own allocations alone.
func TestGibibyteUploadNeedsConstantMemory(t *testing.T) {
	testenv.Long(t)
	c := newCluster(t, frameworks[0], http1)
	c.client.Timeout = 10 * testenv.Patience
	c.app = func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n, err)
	}
	_, b := c.pair()
	r := c.request(http.MethodPut, b.url, io.LimitReader(zeros{}, 1<<30))
	r.ContentLength = 1 << 30
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c.want(c.do(r), 200, "1073741824 <nil>")
	runtime.ReadMemStats(&after)
	allocated := after.TotalAlloc - before.TotalAlloc
	t.Logf("the client and both nodes allocated %d KiB", allocated>>10)
	equal(t, "that is under 4 MiB", allocated < 4<<20, true)
}
