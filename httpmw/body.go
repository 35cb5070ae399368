package httpmw

import (
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// smallBody is the size up to which a body is kept, and can be sent again.
	smallBody = 64 << 10
	// chunk is how much of a larger body is read ahead.
	chunk = 4 << 10
	// firstByteWait is how long a client has to begin its body. One that takes
	// longer may be waiting for the response to begin.
	firstByteWait = time.Second
)

var bodies = sync.Pool{New: func() any { return new([smallBody + 1]byte) }}

// A readAhead is a request body whose beginning is already in memory.
type readAhead struct {
	io.ReadCloser
	ready  chan struct{} // closed when head and err are set; nil if they are from the start
	head   []byte
	err    error // that followed head
	pooled *[smallBody + 1]byte
}

// begin reads all of a small body, which also lets an HTTP/1 server notice
// when the client hangs up, and the first bytes of any other.
func (b *readAhead) begin(r *http.Request) {
	b.ReadCloser = r.Body
	switch n := r.ContentLength; {
	case r.Body == nil || r.Body == http.NoBody:
		b.ReadCloser, b.err = http.NoBody, io.EOF
	case 0 <= n && n < chunk:
		b.fill(make([]byte, n+1), int(n)+1)
	case 0 <= n && n <= smallBody:
		b.pooled = bodies.Get().(*[smallBody + 1]byte)
		b.fill(b.pooled[:], int(n)+1)
	default:
		b.ready = make(chan struct{})
		go func() {
			defer close(b.ready)
			b.fill(make([]byte, chunk), 1)
		}()
		select {
		case <-b.ready:
		case <-time.After(firstByteWait):
		}
	}
}

// recycle is for a body that no handler has seen, and that nobody reads any more.
func (b *readAhead) recycle() {
	if b.pooled != nil {
		bodies.Put(b.pooled)
	}
}

// fill is io.ReadAtLeast, but keeps a body that ends apart from one that breaks.
func (b *readAhead) fill(buf []byte, least int) {
	n := 0
	for n < least && b.err == nil {
		var more int
		more, b.err = b.ReadCloser.Read(buf[n:])
		n += more
	}
	b.head = buf[:n]
}

// begun reports whether a Read would return at once.
func (b *readAhead) begun() bool {
	if b.ready == nil {
		return true
	}
	select {
	case <-b.ready:
		return true
	default:
		return false
	}
}

// whole reports whether all of the body is in memory.
func (b *readAhead) whole() bool { return b.begun() && b.err == io.EOF } //nolint:errorlint // a Reader returns it bare

func (b *readAhead) Read(p []byte) (int, error) {
	if b.ready != nil {
		<-b.ready
	}
	n := copy(p, b.head)
	switch b.head = b.head[n:]; {
	case len(b.head) > 0:
		return n, nil
	case n > 0 || b.err != nil:
		return n, b.err
	}
	return b.ReadCloser.Read(p)
}
