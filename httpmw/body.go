package httpmw

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// smallBody is the size up to which a body is kept, and can be sent again.
	smallBody = 64 << 10
	// firstChunk is how much of a larger body is read ahead.
	firstChunk = 4 << 10
)

// A requestBody is a body whose beginning is read ahead into memory.
type requestBody struct {
	io.ReadCloser // nil until reading has started
	origin        origin
	trailer       http.Header   // the names that the client announced
	ready         chan struct{} // closed when head and err are set; nil if nothing was waited for
	head          []byte
	err           error       // what followed head
	ended         atomic.Bool // the client's body has been read to its end
}

// readAhead reads all of a small body, and waits so long for the first bytes of any
// other. It puts b in the place of r.Body. A second call does nothing.
func (b *requestBody) readAhead(r *http.Request, firstByteWait time.Duration) {
	if b.started() {
		return
	}
	if r.Body == nil || r.Body == http.NoBody {
		b.ReadCloser = http.NoBody
		b.fill(1, 1)
		return
	}
	b.ReadCloser, b.origin, b.trailer = r.Body, originOf(r), r.Trailer.Clone()
	r.Body = b
	if n := r.ContentLength; 0 <= n && n <= smallBody {
		b.fill(n+1, n+1)
		return
	}
	b.ready = make(chan struct{})
	go func() {
		defer close(b.ready)
		b.fill(1, firstChunk)
	}()
	select {
	case <-b.ready:
	case <-time.After(firstByteWait):
	}
}

// fill is io.ReadAtLeast, but keeps a body that ends apart from one that breaks.
func (b *requestBody) fill(least, most int64) {
	b.head = make([]byte, 0, most)
	for int64(len(b.head)) < least && b.err == nil {
		var n int
		n, b.err = b.readClient(b.head[len(b.head):most])
		b.head = b.head[:len(b.head)+n]
	}
}

// readClient does not ask again after the end, as a transport does: once the response
// has begun, the server may have closed the body.
func (b *requestBody) readClient(p []byte) (int, error) {
	if b.ended.Load() {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}

func (b *requestBody) started() bool { return b.ReadCloser != nil }

// begun reports whether the client has sent the head.
func (b *requestBody) begun() bool {
	select {
	case <-b.ready:
		return true
	default:
		return b.ready == nil
	}
}

// whole reports whether all of the body is in the head.
func (b *requestBody) whole() bool { return b.begun() && b.err == io.EOF } //nolint:errorlint // A Reader returns it bare.

// arriving reports whether some of r's body is still to be read from the connection.
func (b *requestBody) arriving(r *http.Request) bool {
	return r.ContentLength != 0 && !b.ended.Load() && !b.origin.inMemory && !inMemory(r.Body)
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.ready != nil {
		<-b.ready
	}
	n := copy(p, b.head)
	b.head = b.head[n:]
	switch {
	case len(b.head) > 0:
		return n, nil
	case n > 0 || b.err != nil:
		return n, b.err
	}
	return b.readClient(p)
}
