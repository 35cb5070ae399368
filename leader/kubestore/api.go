package kubestore

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// A verb is a kind of request, by the name that a Role gives it.
type verb string

const (
	verbGet    verb = "get"
	verbList   verb = "list"
	verbWatch  verb = "watch"
	verbUpdate verb = "update" // also needs "create" if the Lease is missing
	verbDelete verb = "delete"
)

func (v verb) method() string {
	switch v {
	case verbUpdate:
		return http.MethodPut
	case verbDelete:
		return http.MethodDelete
	}
	return http.MethodGet
}

// A request is one call of the Lease API.
type request struct {
	verb  verb
	lease string // empty for a list or a watch
	query url.Values
	body  []byte
}

// An api makes requests for the Leases of one namespace.
type api struct {
	client    *sender
	leases    *url.URL
	namespace string
}

// call returns the body of a successful reply, and the server's time.
func (a *api) call(ctx context.Context, r request) ([]byte, time.Time, error) {
	stream, serverNow, err := a.open(ctx, r)
	if err != nil {
		return nil, serverNow, err
	}
	defer stream.Close()
	body, err := io.ReadAll(stream)
	if err != nil {
		return nil, serverNow, a.describe(r, err)
	}
	return body, serverNow, nil
}

// open is like call, but leaves the body to the caller to read and close.
func (a *api) open(ctx context.Context, r request) (io.ReadCloser, time.Time, error) {
	u := a.leases.JoinPath(r.lease)
	u.RawQuery = r.query.Encode()
	req, err := http.NewRequestWithContext(ctx, r.verb.method(), u.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, time.Time{}, a.describe(r, err)
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", manager) // names the store in managedFields and the audit log
	resp, err := a.client.do(req)
	if err != nil {
		return nil, time.Time{}, a.describe(r, err)
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, time.Time{}, a.describe(r, readStatus(resp))
	}
	serverNow, _ := http.ParseTime(resp.Header.Get("Date")) // zero if there is none
	return resp.Body, serverNow, nil
}

func (a *api) describe(r request, err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // without the long URL
	}
	what := "Leases"
	if r.lease != "" {
		what = "Lease " + r.lease
	}
	return fmt.Errorf("kubestore: %s %s in namespace %s at %s: %w", r.verb, what, a.namespace, a.leases.Host, err)
}

// A status is the API server's reason for not carrying out a request.
type status struct {
	Code    int
	Message string
	Details struct{ Kind string }

	retryAfter time.Duration
}

func readStatus(resp *http.Response) *status {
	var s status
	_ = json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&s) // a proxy sends something else
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32)
	s.Code, s.retryAfter = resp.StatusCode, time.Duration(seconds)*time.Second
	return &s
}

func (s *status) Error() string {
	text := fmt.Sprintf("%d %s", s.Code, http.StatusText(s.Code))
	switch {
	case s.Code == http.StatusUnauthorized:
		return text + ": the API server does not accept the client's credentials"
	case s.Message != "":
		return fmt.Sprintf("%s: %.500s", text, s.Message) // a 403 names the user, verb and namespace
	case s.Code < http.StatusTooManyRequests:
		return text + ": is this a Kubernetes API server?"
	}
	return text
}

// statusOf returns the status in err, or a zero one.
func statusOf(err error) status {
	if s, ok := errors.AsType[*status](err); ok {
		return *s
	}
	return status{}
}

// isMissing tells a Lease that does not exist from a namespace or a path that does not.
func isMissing(err error) bool {
	s := statusOf(err)
	return s.Code == http.StatusNotFound && s.Details.Kind == "leases"
}
