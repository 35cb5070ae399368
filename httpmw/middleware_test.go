package httpmw_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

var middlewareBehaviours = []func(*cluster){
	responseIsCompressedOnce,
	decompressedBodyArrivesWhole,
	parsedFormIsForwarded,
	replacedBodyIsForwarded,
	consumedBodyIsRefused,
	largeUploadKeepsItsLength,
	bodyIsNotReadPastItsEnd,
	bodyOverTheFollowersLimitGets413,
	strictGuardInsideExemptOnes,
}

// postBoth sends a body with a length, and then without.
func (c *cluster) postBoth(url, body string, header ...string) []reply {
	return []reply{c.post(url, body, header...), c.do(c.request(http.MethodPost, url, io.MultiReader(strings.NewReader(body)), header...))}
}

type gzipWriter struct {
	http.ResponseWriter
	zip     *gzip.Writer
	flushes *atomic.Int64
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.zip.Write(p) }

func (w gzipWriter) Flush() { w.flushes.Add(1) }

func responseIsCompressedOnce(c *cluster) {
	var flushes atomic.Int64
	c.around = func(_ *leader.Elector, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Accept-Encoding") == "gzip" {
				w.Header().Set("Content-Encoding", "gzip")
				w.Header().Set("Vary", "Accept-Encoding")
				zip := gzip.NewWriter(w)
				defer zip.Close()
				w = gzipWriter{w, zip, &flushes}
			}
			next.ServeHTTP(w, r)
		})
	}
	c.app = func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Origin")
		if r.URL.Path == "/error" {
			w.WriteHeader(http.StatusConflict)
		}
		echo(w, r)
	}
	_, b := c.pair()
	c.want(c.post(b.url+"/error", pattern(10_000), "Accept-Encoding", "gzip"), 409, "")
	equal(c, "flushes, which Gin's gzip cannot take in an error", flushes.Load(), 0)
	for _, size := range []int{10, 100_000} {
		got := c.post(b.url, pattern(size), "Accept-Encoding", "gzip")
		c.want(got, 200, "")
		zip, err := gzip.NewReader(strings.NewReader(got.body))
		testenv.Must(c, err)
		plain, err := io.ReadAll(zip)
		testenv.Must(c, err)
		equal(c, "the body is intact", string(plain) == pattern(size), true)
		equal(c, "Vary", fmt.Sprint(got.header["Vary"]), "[Origin Accept-Encoding]")
	}
}

func decompressedBodyArrivesWhole(c *cluster) {
	c.before = func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Content-Encoding") != "gzip" {
			return
		}
		zip, err := gzip.NewReader(r.Body)
		if err != nil {
			c.Error(err)
			return
		}
		if r.Body = zip; r.URL.Query().Has("limit") {
			r.Body = http.MaxBytesReader(w, zip, 1<<20)
		}
		if r.URL.Path == "/gin" {
			r.Header.Del("Content-Encoding")
			r.Header.Del("Content-Length")
		}
	}
	a, b := c.pair()
	noise := make([]byte, 70_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, body := range []string{"x", pattern(2000), string(noise)} {
		var zipped strings.Builder
		zip := gzip.NewWriter(&zipped)
		_, _ = io.WriteString(zip, body)
		testenv.Must(c, zip.Close())
		for _, path := range []string{"/gin", "/echo", "/gin?limit", "/echo?limit"} {
			for _, got := range c.postBoth(b.url+path, zipped.String(), "Content-Encoding", "gzip") {
				c.wantEcho(got, a, body)
			}
		}
	}
}

func parsedFormIsForwarded(c *cluster) {
	c.before = func(_ http.ResponseWriter, r *http.Request) { r.PostFormValue("csrf") }
	c.app = func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%v %q", r.PostForm, body)
	}
	_, b := c.pair()
	for _, got := range c.postBoth(b.url+"?q=1", "v=2&csrf=a%26b&v=1", "Content-Type", "application/x-www-form-urlencoded") {
		c.want(got, 200, `map[csrf:[a&b] v:[2 1]] ""`)
	}
	for _, got := range c.postBoth(b.url, "{}", "Content-Type", "application/json") {
		c.want(got, 200, `map[] "{}"`)
	}
}

func replacedBodyIsForwarded(c *cluster) {
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(bytes.TrimSpace(body), []byte("<"), []byte("&lt;"))))
	}
	a, b := c.pair()
	c.wantEcho(c.post(b.url, " x "), a, "x")
	c.wantEcho(c.post(b.url, "<<"), a, "&lt;&lt;")
}

func consumedBodyIsRefused(c *cluster) {
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/all":
			_, _ = io.Copy(io.Discard, r.Body)
		case "/wrapped":
			r.Body = struct{ io.ReadCloser }{r.Body}
			_, _ = io.Copy(io.Discard, r.Body)
		case "/form":
			r.PostFormValue("csrf")
		case "/part":
			_, _ = io.CopyN(io.Discard, r.Body, 1)
		case "/longer":
			r.Body = io.NopCloser(io.MultiReader(r.Body, strings.NewReader("more")))
		}
	}
	c.app = func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			c.Errorf("%s: the handler took %d bytes for the body", r.URL, len(body))
		}
	}
	_, b := c.pair()
	form := "--b\r\nContent-Disposition: form-data; name=v\r\n\r\n1\r\n--b--\r\n"
	replies := append(c.postBoth(b.url+"/all", "body"), c.postBoth(b.url+"/form", form, "Content-Type", "multipart/form-data; boundary=b")...)
	replies = append(replies, c.post(b.url+"/part", "body"))
	replies = append(replies, c.postBoth(b.url+"/all", "body", "Expect", "100-continue")...)
	replies = append(replies, c.postBoth(b.url+"/wrapped", "body")...)
	c.wantRuns(0)
	for _, got := range append(replies, c.post(b.url+"/part", pattern(70_000)), c.post(b.url+"/longer", pattern(70_000))) {
		c.want(got, 500, "body_consumed")
	}
	equal(c, "log lines", c.log.count("put the guard before that middleware"), 1)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// On a node that stalls, even a body that is used up is slow to say so.
func lateEndOfAUsedBodyIsRefused(c *cluster) {
	c.app = func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		equal(c, "the body seemed whole", err == nil, false)
	}
	c.add("a")
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		r.Body = io.NopCloser(readerFunc(func([]byte) (int, error) {
			time.Sleep(2 * time.Second)
			return 0, io.EOF
		}))
	}
	c.want(c.do(c.request(http.MethodPost, c.add("b").url, io.MultiReader(strings.NewReader("body")))), 500, "body_consumed")
}

// A server closes the body when the response begins. A read would then fail, and the
// transport would break off the response.
func bodyIsNotReadPastItsEnd(c *cluster) {
	a := c.add("a")
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		body, ended := r.Body, false
		r.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
			equal(c, "a read after the end", ended, false)
			n, err := body.Read(p)
			ended = err != nil
			return n, err
		}))
	}
	c.wantEcho(c.post(c.add("b").url, pattern(100_000)), a, pattern(100_000))
}

func bodyOverTheFollowersLimitGets413(c *cluster) {
	c.before = func(w http.ResponseWriter, r *http.Request) { r.Body = http.MaxBytesReader(w, r.Body, 10) }
	_, b := c.pair()
	c.want(c.post(b.url, pattern(11)), 413, "bad_body")
	c.wantRuns(0)
}

func largeUploadKeepsItsLength(c *cluster) {
	c.before = func(w http.ResponseWriter, r *http.Request) { r.Body = http.MaxBytesReader(w, r.Body, 1<<20) }
	c.app = func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, r.ContentLength, n, err, r.Header["Content-Encoding"])
	}
	_, b := c.pair()
	c.want(c.post(b.url, pattern(200_000)), 200, "200000 200000 <nil> []")
	c.want(c.do(c.request(http.MethodPost, b.url, io.MultiReader(), "Expect", "100-continue")), 200, "0 0 <nil> []")
	c.want(c.post(b.url, "\x1f\x8b"+pattern(199_998), "Content-Encoding", "gzip"), 200, "200000 200000 <nil> [gzip]")
}

// One outer guard is of the same election, and one of another.
func strictGuardInsideExemptOnes(c *cluster) {
	other, err := leader.New(memstore.New(), "other")
	testenv.Must(c, err)
	all := httpmw.WithExempt(func(*http.Request) bool { return true })
	c.around = func(e *leader.Elector, next http.Handler) http.Handler {
		return httpmw.New(other, all).Proxy(httpmw.New(e, all).Proxy(next))
	}
	a, b := c.pair()
	c.wantEcho(c.get(b.url), a, "")
	finish := c.drain(a)
	small := later(func() reply { return c.get(b.url) })
	large := later(func() reply { return c.post(b.url, pattern(200_000)) })
	c.arrived(b, 3)
	c.arrived(a, 5)
	finish()
	c.wantEcho(<-small, b, "")
	c.wantEcho(<-large, b, pattern(200_000))
	c.wantRuns(3)
}
