package httpmw_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

var routeBehaviours = []func(*cluster){
	redirectKeepsTarget,
	redirectHoldsDuringDrain,
	redirectNeverPointsAtItself,
	proxyKeepsTarget,
	proxyKeepsRequestAndResponse,
	proxyKeepsEmptyReplies,
	clientCannotEraseItsTrail,
	bodiesOfEverySizeSurviveADrain,
	heldUntilFirstLeader,
	holdEndsWithClient,
	holdIsBounded,
	leaderWithoutAddress,
	stoppedLeaderPassesOnWhatItHeld,
}

var targets = []string{
	"/", "/a%2Fb/%2f/../c?x=1;y=%zz&&z", "/a?", "//other.test/x?y", `/\other.test`, "/@other.test", "/{a}|b^", "/caf%C3%A9?q=a+b%20c",
}

// getTarget sends a request line that a URL parser would tidy.
func (c *cluster) getTarget(n *node, target string) reply {
	r := c.request(http.MethodGet, n.url, nil, "X-Forwarded-Host", "other.test")
	r.Host = "public.test"
	if r.URL.Path, r.URL.RawQuery, r.URL.ForceQuery = strings.Cut(target, "?"); !strings.HasPrefix(target, "//") {
		r.URL.Opaque = r.URL.Path
	}
	return c.do(r)
}

func redirectKeepsTarget(c *cluster) {
	c.mode = redirect
	a, b := c.pair()
	for _, target := range targets {
		got := c.getTarget(b, target)
		c.want(got, 307, "")
		equal(c, "Location", got.header.Get("Location"), a.address+target)
		u, err := url.Parse(got.header.Get("Location"))
		testenv.Must(c, err)
		equal(c, "host", u.Scheme+"://"+u.Host, a.address)
	}
	c.wantRuns(0)
	c.client.CheckRedirect = nil
	c.wantEcho(c.post(b.url, "x"), a, "x")
}

func redirectHoldsDuringDrain(c *cluster) {
	c.mode = redirect
	a, b := c.pair()
	finish := c.drain(a)
	equal(c, "Location during the drain", c.post(b.url, "x").header.Get("Location"), a.address+"/")
	held := later(func() reply { return c.post(a.url, "x") })
	c.arrived(a, 1)
	finish()
	got := <-held
	c.want(got, 307, "")
	equal(c, "Location after it", got.header.Get("Location"), b.address+"/")
	c.wantRuns(0)
}

func redirectNeverPointsAtItself(c *cluster) {
	c.mode, c.election = redirect, quickRenewals
	c.add("a", leader.WithAddress("balancer.test:80"))
	r := c.request(http.MethodGet, c.add("b").url, nil)
	r.Host = "Balancer.test:80"
	c.want(c.do(r), 503, "no_leader")
	equal(c, "log lines", c.log.count("WithAddress"), 1)
}

func proxyKeepsTarget(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Method, " ", r.Host, " ", r.RequestURI, " ", r.ContentLength, r.TransferEncoding)
	}
	_, b := c.pair()
	for _, target := range targets {
		equal(c, "request", c.getTarget(b, target).body, "GET public.test "+target+" 0 []")
	}
}

func proxyKeepsRequestAndResponse(c *cluster) {
	c.before = func(w http.ResponseWriter, _ *http.Request) { w.Header().Add("Access-Control-Allow-Origin", "*") }
	c.app = func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Header.Del("Trailer")
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.Header().Set("Trailer", "Announced")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, r.Method, r.Header, r.Trailer, string(body))
		w.Header().Set("Announced", "1")
		w.Header().Set(http.TrailerPrefix+"Surprise", "2")
	}
	_, b := c.pair()
	r := c.request(http.MethodPatch, b.url, io.MultiReader(strings.NewReader("body")),
		"Authorization", "secret", "Many", "1", "Many", "2", "X-Forwarded-For", "192.0.2.1", "Proxy-Authorization", "x", "User-Agent", "")
	r.Trailer = http.Header{"Sum": {"42"}}
	got := c.do(r)
	c.want(got, 201, "PATCHmap[Authorization:[secret] Many:[1 2] X-Forwarded-For:[192.0.2.1, 127.0.0.1]] map[Sum:[42]]body")
	equal(c, "headers", fmt.Sprint(got.header["Set-Cookie"], got.header["Access-Control-Allow-Origin"]), "[a=1 b=2] [*]")
	equal(c, "trailers", fmt.Sprint(got.trailer), "map[Announced:[1] Surprise:[2]]")
}

func clientCannotEraseItsTrail(c *cluster) {
	c.before = func(_ http.ResponseWriter, r *http.Request) {
		if r.Header["Tenure-Forward"] == nil { // HTTP/2 clients cannot send it
			r.Header.Set("Connection", "X-Forwarded-For, X-Forwarded-Proto, Private")
			r.TLS = new(tls.ConnectionState)
		}
	}
	c.app = func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Proto"], r.Header["Private"])
	}
	_, b := c.pair()
	c.want(c.get(b.url, "X-Forwarded-For", "192.0.2.1", "X-Forwarded-Proto", "http", "Private", "1"), 200, "[192.0.2.1, 127.0.0.1] [https] []")
}

func proxyKeepsEmptyReplies(c *cluster) {
	c.app = func(w http.ResponseWriter, r *http.Request) {
		var code int
		_, _ = fmt.Sscan(r.URL.RawQuery, &code)
		if r.Method == http.MethodHead {
			w.Header().Set("Content-Length", "7")
		}
		w.WriteHeader(code)
	}
	_, b := c.pair()
	for _, code := range []int{200, 204, 304, 404} {
		got := c.post(fmt.Sprint(b.url, "/?", code), "")
		c.want(got, code, "")
		equal(c, "body", got.body, "")
	}
	equal(c, "length", c.do(c.request(http.MethodHead, b.url+"?200", nil)).header.Get("Content-Length"), "7")
}

var numbers = func() string {
	var s strings.Builder
	for i := 0; s.Len() < 300_000; i++ {
		fmt.Fprint(&s, i, ",")
	}
	return s.String()
}()

// pattern returns a text in which no part can take the place of another.
func pattern(size int) string { return numbers[:size] }

// Each body is first offered to a node that turns out not to lead.
func bodiesOfEverySizeSurviveADrain(c *cluster) {
	a, b, successor := c.add("a"), c.add("b"), c.add("c", leader.WithPriority(1))
	finish := c.drain(a)
	sent := map[<-chan reply]string{}
	for _, size := range []int{0, 1, 4096, 4097, 64 << 10, 64<<10 + 1, 300_000} {
		body := pattern(size)
		for _, via := range []*node{a, b, successor} {
			sent[later(func() reply { return c.post(via.url, body) })] = body
			unsized := c.request(http.MethodPost, via.url, io.MultiReader(strings.NewReader(body)), "Expect", "100-continue")
			sent[later(func() reply { return c.do(unsized) })] = body
		}
	}
	c.arrived(a, int64(len(sent)))
	finish()
	for got, body := range sent {
		c.wantEcho(<-got, successor, body)
	}
	c.wantRuns(len(sent))
}

func heldUntilFirstLeader(c *cluster) {
	b := c.start("b", leader.WithObserveOnly(), leader.WithRenewInterval(50*time.Millisecond))
	got := later(func() reply { return c.post(b.url, "x") })
	c.arrived(b, 1)
	a := c.add("a")
	c.wantEcho(<-got, a, "x")
}

func holdEndsAtMaxWait(c *cluster) {
	c.options = append(c.options, httpmw.WithMaxWait(100*time.Millisecond))
	a, b := c.pair()
	c.drain(a)
	c.want(c.post(b.url, "x"), 503, "no_leader")
	c.want(c.post(a.url, "x"), 503, "no_leader")
	c.wantRuns(0)
}

func holdEndsWithClient(c *cluster) {
	a, b := c.pair()
	finish := c.drain(a)
	ctx, cancel := context.WithCancel(c.Context())
	r := c.request(http.MethodPost, b.url, strings.NewReader("x")).WithContext(ctx)
	got := later(func() reply { return c.do(r) })
	c.arrived(a, 1)
	cancel()
	<-got
	testenv.Eventually(c, "the hold to end", func() bool { return b.active.Load() == 0 })
	finish()
	c.wantRuns(0)
}

func holdIsBounded(c *cluster) {
	c.options = append(c.options, httpmw.WithMaxWaiting(3))
	a, b := c.pair()
	for _, next := range []*node{b, a} { // the second round shows that the places are free again
		finish := c.drain(map[*node]*node{a: b, b: a}[next])
		replies := make(chan reply, 5)
		for range cap(replies) {
			go func() { replies <- c.post(b.url, "x") }()
		}
		for range 2 {
			c.want(<-replies, 503, "no_leader")
		}
		finish()
		for range 3 {
			c.wantEcho(<-replies, next, "x")
		}
	}
	equal(c, "the refusals are logged", c.log.count("WithMaxWaiting") > 0, true)
}

func leaderWithoutAddress(c *cluster) {
	c.add("a", leader.WithAddress(""))
	for i, m := range []mode{proxy, redirect} {
		c.mode = m
		b := c.add(string(m))
		for range 3 {
			c.want(c.get(b.url), 503, "no_leader")
		}
		equal(c, "log lines", c.log.count("WithAddress"), i+1)
	}
}

func successorCatchesUp(c *cluster) {
	a := c.add("a")
	successor := c.add("successor", leader.WithRenewInterval(time.Second))
	b := c.add("b", leader.WithObserveOnly(), leader.WithRenewInterval(5*time.Millisecond))
	c.store.SetMuted(true)
	old := a.token()
	testenv.Must(c, a.Resign(c.Context()))
	testenv.Eventually(c, "the follower to hear", func() bool { return b.token() > old })
	// Unlike a node, this sender would not try again.
	once := later(func() reply {
		return c.post(successor.url, "y", "Tenure-Forward", fmt.Sprint("1 ", b.token(), " abc body"))
	})
	c.wantEcho(c.post(b.url, "x"), successor, "x")
	c.wantEcho(<-once, successor, "y")
}

func stoppedLeaderPassesOnWhatItHeld(c *cluster) {
	a, b := c.pair()
	finish := c.drain(a)
	held := later(func() reply { return c.post(a.url, "x") })
	c.arrived(a, 1)
	go finish()
	testenv.Must(c, a.Stop(c.Context()))
	c.wantEcho(<-held, b, "x")
	c.wantEcho(c.post(a.url, "y"), b, "y")
}
