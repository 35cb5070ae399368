package httpmw

import (
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"
)

// longAgo is a deadline that makes reads or writes fail, also those under way.
var longAgo = time.Unix(1, 0)

// serverWriter returns the server's own writer, which controls the connection.
// Much middleware, and nearly all of Gin's, embeds the writer that it wraps and
// has no Unwrap method.
func serverWriter(w http.ResponseWriter) http.ResponseWriter {
	for {
		var inner http.ResponseWriter
		if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
			inner = wrapper.Unwrap()
		} else if v := reflect.Indirect(reflect.ValueOf(w)); v.Kind() == reflect.Struct {
			if field := v.FieldByName("ResponseWriter"); field.IsValid() {
				inner, _ = field.Interface().(http.ResponseWriter)
			}
		}
		if inner == nil {
			return w
		}
		w = inner
	}
}

// setReadDeadline and setWriteDeadline do nothing if the server's writer is out of reach.
func setReadDeadline(w http.ResponseWriter, t time.Time) {
	_ = http.NewResponseController(serverWriter(w)).SetReadDeadline(t)
}

func setWriteDeadline(w http.ResponseWriter, t time.Time) {
	_ = http.NewResponseController(serverWriter(w)).SetWriteDeadline(t)
}

// closeAfterReply makes an HTTP/1 server reply without reading the rest of the
// body, and then wait a moment before it closes the connection. Without that wait,
// the reset that unread bytes cause can overtake the reply. Exceeding a
// MaxBytesReader is the only way to ask for it.
func closeAfterReply(w http.ResponseWriter) {
	_, _ = http.MaxBytesReader(serverWriter(w), io.NopCloser(strings.NewReader("x")), 0).Read(make([]byte, 1))
}
