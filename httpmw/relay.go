package httpmw

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// cutAtStop ends a stream once this node's elector has stopped, as Shutdown
// would wait for it. Cut does not run after release has returned.
func (t *trip) cutAtStop(cut func()) (release func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for range t.elector.Watch(ctx) { // it is closed at Stop
		}
		select {
		case <-ctx.Done():
		case <-time.After(streamGrace):
			cut()
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// relay gives the client the leader's response.
func (a *attempt) relay(res *http.Response) {
	a.hold.leave()
	w, header := a.w, a.w.Header()
	if res.StatusCode == http.StatusSwitchingProtocols {
		a.tunnel(res)
		return
	}
	events := isEventStream(res.Header["Content-Type"])
	streams := res.ContentLength < 0 || len(res.Trailer) > 0 || events
	if a.compresses() {
		// Gin's gzip leaves an error uncompressed, and a flush would mix gzip into it.
		streams = streams && res.StatusCode < http.StatusBadRequest
		delete(res.Header, "Content-Length")
		if !hasToken(res.Header["Vary"], "Accept-Encoding") {
			res.Header.Add("Vary", "Accept-Encoding")
		}
	}
	header["Content-Type"] = nil // or the server guesses one
	// This replaces and does not add, since the same middleware ran on both nodes.
	maps.Insert(header, endToEnd(res.Header))
	for name := range res.Trailer {
		header.Add("Trailer", name)
	}
	a.locked(func() {
		if !a.drained {
			a.beforeReply()
		}
	})
	w.WriteHeader(res.StatusCode)

	control := http.NewResponseController(w)
	if events || wantsEvents(a.r) {
		defer a.cutAtStop(func() {
			// For a client that does not read. Using control here would put every request's on the heap.
			_ = http.NewResponseController(w).SetWriteDeadline(longAgo)
			a.ctx.cancel(nil)
		})()
	}
	if err := copyBody(w, control, res.Body, streams); err != nil {
		// Gin's Recovery swallows the panic, and would end the response cleanly.
		_ = control.Flush()
		_ = control.SetWriteDeadline(longAgo)
		if ctx := a.r.Context(); ctx.Value(http.ServerContextKey) != nil && !errors.Is(ctx.Err(), context.Canceled) {
			panic(http.ErrAbortHandler)
		}
		return
	}
	for name, values := range res.Trailer {
		delete(header, name)
		header[http.TrailerPrefix+name] = values
	}
}

// copyBody passes on each piece of a body that streams as it comes.
func copyBody(w io.Writer, control *http.ResponseController, body io.Reader, streams bool) error {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	for {
		if streams {
			_ = control.Flush() // the next write reports a client that has gone
		}
		n, err := body.Read(buf[:])
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// tunnel joins the client's connection to the leader's until the leader closes it, or
// this node stops.
func (a *attempt) tunnel(res *http.Response) {
	back, ok := res.Body.(io.ReadWriteCloser)
	if !ok || a.r.Header["Upgrade"] == nil || a.r.ProtoMajor != 1 {
		writeJSON(a.w, http.StatusBadGateway, leaderFailed)
		return
	}
	front, rw, err := http.NewResponseController(a.w).Hijack()
	if err != nil {
		writeJSON(a.w, http.StatusBadGateway, leaderFailed)
		return
	}
	var upstream sync.WaitGroup
	defer upstream.Wait()
	defer front.Close()
	defer back.Close()
	defer a.cutAtStop(func() { _, _ = front.Close(), back.Close() })()
	// An error in either direction only means that the tunnel is over.
	_, _ = rw.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = res.Header.Write(rw)
	_, _ = rw.WriteString("\r\n")
	_ = rw.Flush()
	upstream.Go(func() {
		_, err := io.Copy(back, rw.Reader)
		if half, ok := back.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			_ = back.Close()
		}
	})
	_, _ = io.Copy(front, back)
}
