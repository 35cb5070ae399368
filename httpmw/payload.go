package httpmw

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"mime"
	"net/http"
	"reflect"
	"strings"
)

var errConsumed = errors.New("middleware has used up the request body")

// An origin is what middleware in front of the guard has done to a body, as far
// as that shows before the guard reads it.
type origin struct {
	unchanged bool // it is still the server's reader, which has not reached its end
	inMemory  bool // it was read and put back
	gunzipped bool
	parsed    bool // it was read as a form, and not put back
}

func originOf(r *http.Request) origin {
	o := origin{unchanged: unchanged(reflect.ValueOf(r.Body)), inMemory: inMemory(r.Body)}
	_, o.gunzipped = r.Body.(*gzip.Reader)
	if r.PostForm != nil && (r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch) {
		kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		o.parsed = kind == "application/x-www-form-urlencoded"
	}
	o.parsed = (o.parsed || r.MultipartForm != nil) && !o.inMemory
	return o
}

func inMemory(body io.Reader) bool {
	_, ok := body.(io.WriterTo)
	return ok
}

// unchanged looks into net/http's readers, since nothing public tells a chunked
// body that is used up from one that is empty. If a Go release renames the fields,
// it reports false, and an empty chunked body is refused and not lost.
func unchanged(body reflect.Value) bool {
	body = reflect.Indirect(body)
	if body.Kind() != reflect.Struct || !strings.HasPrefix(body.Type().PkgPath(), "net/http") {
		return false
	}
	if sawEOF := body.FieldByName("sawEOF"); sawEOF.IsValid() {
		return sawEOF.IsZero()
	}
	// These are the readers inside the one for "Expect" and inside MaxBytesReader.
	for _, name := range []string{"readCloser", "r"} {
		if inner := body.FieldByName(name); inner.Kind() == reflect.Interface {
			return unchanged(inner.Elem())
		}
	}
	return false
}

// A payload is the body of one attempt.
type payload struct {
	io.Reader
	length     int64 // negative if unknown
	empty      bool
	late       bool // the client has not begun it
	repeatable bool // reading it takes nothing from a later attempt
	decoded    bool // any Content-Encoding is out of date
}

// payload finds what to send so that the leader's handler gets the client's body.
func (b *requestBody) payload(r *http.Request) (payload, error) {
	o, begun := b.origin, b.begun()
	whole := begun && b.whole()
	var head []byte
	if begun {
		if !whole && b.err != nil {
			return payload{}, b.err
		}
		head = b.head
	}
	size, empty := int64(len(head)), whole && len(head) == 0
	p := payload{Reader: b, length: r.ContentLength, late: !begun, repeatable: whole}
	// Decompressing middleware leaves r.ContentLength. Gin's drops both headers, and Echo's neither.
	p.decoded = o.gunzipped || 0 <= p.length && p.length < size ||
		!o.unchanged && size > 0 && head[0] != 0x1f && r.Header.Get("Content-Encoding") == "gzip"
	resized := p.decoded || o.inMemory && whole || !o.unchanged && r.Header["Content-Length"] == nil

	switch {
	case empty && len(r.PostForm) > 0 && r.MultipartForm == nil:
		head = []byte(r.PostForm.Encode())
		p.length = int64(len(head))
	case empty && (p.length == 0 || p.length < 0 && o.unchanged && !o.parsed):
	case empty, o.parsed, whole && size < p.length && !resized:
		return payload{}, errConsumed
	case whole && p.length >= 0:
		p.length = size
	case resized:
		p.length = -1
	}
	switch {
	case whole:
		p.Reader, p.empty = bytes.NewReader(head), len(head) == 0 && len(b.trailer) == 0
	case p.length >= 0:
		p.Reader = &sizedReader{source: b, least: p.length, most: p.length}
	case !begun && !o.unchanged: // It may yet turn out to be used up.
		p.Reader = &sizedReader{source: b, least: 1, most: math.MaxInt64}
	}
	return p, nil
}

// A sizedReader fails if the length of its source is out of bounds. It keeps back the
// last bytes of one that is too long, which the leader would take for whole.
type sizedReader struct {
	source             io.Reader
	least, most, count int64
}

func (r *sizedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.count += int64(n)
	if r.count == r.most && err == nil {
		var surplus int
		surplus, err = io.ReadFull(r.source, make([]byte, 1))
		r.count += int64(surplus)
	}
	if r.count > r.most || r.count < r.least && err == io.EOF {
		return 0, errConsumed
	}
	return n, err
}
