package httpmw

import (
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"
	"reflect"
)

var errConsumed = errors.New("middleware has used up the request body")

// An origin is what middleware in front of the guard has done to a body, as far
// as that shows before the guard reads it.
type origin struct {
	own      bool // it is still the server's reader
	spent    bool // that reader has been read to its end
	replaced bool // it is a copy in memory
	gunzip   bool
	parsed   bool // as a form, and not put back
}

func originOf(r *http.Request) (o origin) {
	// Nothing public tells a chunked body that is used up from one that was empty.
	if v := reflect.Indirect(reflect.ValueOf(r.Body)); v.Kind() == reflect.Struct && v.NumField() > 0 {
		if field, ok := v.Type().FieldByName("sawEOF"); ok && len(field.Index) == 1 {
			o.own, o.spent = true, !v.Field(field.Index[0]).IsZero()
		}
	}
	_, o.replaced = r.Body.(io.WriterTo)
	_, o.gunzip = r.Body.(*gzip.Reader)
	if r.PostForm != nil && (r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch) {
		kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		o.parsed = kind == "application/x-www-form-urlencoded"
	}
	o.parsed = (o.parsed || r.MultipartForm != nil) && !o.replaced
	return o
}

// A payload is the body of one attempt.
type payload struct {
	source  *readAhead // the trip's own, unless it can be sent again
	again   readAhead
	length  int64 // that is yet to be sent; negative if unknown
	decoded bool  // any Content-Encoding is out of date
}

// load finds what to send so that the leader's handler gets the client's body.
func (p *payload) load(t *trip) error {
	r, o, whole := t.r, t.origin, t.body.whole()
	var head []byte
	if t.body.begun() {
		if head = t.body.head; !whole && t.body.err != nil {
			return t.body.err
		}
	}
	size, empty := int64(len(head)), whole && len(head) == 0
	p.source, p.length = &t.body, r.ContentLength
	// Decompressing middleware leaves r.ContentLength. Gin's drops both headers, and Echo's neither.
	p.decoded = o.gunzip || 0 <= p.length && p.length < size ||
		!o.own && size > 0 && head[0] != 0x1f && r.Header.Get("Content-Encoding") == "gzip"
	resized := p.decoded || o.replaced && whole || !o.own && r.Header["Content-Length"] == nil

	switch {
	case empty && len(r.PostForm) > 0 && r.MultipartForm == nil:
		head = []byte(r.PostForm.Encode())
		p.length = int64(len(head))
	case empty && r.ContentLength == 0:
	case o.spent, o.parsed, empty && (p.length > 0 || p.decoded), whole && size < p.length && !resized:
		return errConsumed
	case whole && p.length >= 0:
		p.length = size
	case resized:
		p.length = -1
	}
	if whole {
		p.source, p.again = &p.again, readAhead{head: head, err: io.EOF}
	}
	return nil
}

// readExact fails if the body is not of the stated length. It keeps back the last
// bytes of one that is longer, which the leader would take for whole.
func (p *payload) readExact(buf []byte) (int, error) {
	n, err := p.source.Read(buf)
	if p.length < 0 {
		return n, err
	}
	left := p.length - int64(n)
	if left == 0 && err == nil {
		var more int
		more, err = io.ReadFull(p.source, make([]byte, 1))
		left -= int64(more)
	}
	if left < 0 || left > 0 && err == io.EOF { //nolint:errorlint // a Reader returns it bare
		return 0, errConsumed
	}
	p.length = left
	return n, err
}
