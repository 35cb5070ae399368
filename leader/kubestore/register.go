package kubestore

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

var (
	_ kvstore.Watcher = (*register)(nil)
	_ kvstore.Lister  = (*register)(nil)
)

// A register keeps each entry in a Lease of its own.
type register struct {
	api      *api
	prefix   string
	throttle *throttle
	mayClear atomic.Bool // the Role is known to allow listing and deleting seats

	ctx     context.Context // ends at close
	stop    context.CancelFunc
	watches sync.WaitGroup
}

func newRegister(client *http.Client, server *url.URL, c config) *register {
	r := &register{prefix: c.prefix, throttle: newThrottle(c.logger)}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.api = &api{newSender(r.ctx, client), server.JoinPath("apis/coordination.k8s.io/v1/namespaces", c.namespace, "leases"), c.namespace}
	return r
}

func (r *register) close() {
	r.stop()
	r.watches.Wait()
}

func (r *register) withPrefix(key kvstore.Key) kvstore.Key {
	key.Name = r.prefix + key.Name
	return key
}

func (r *register) call(ctx context.Context, kind kvstore.Kind, req request) (body []byte, serverNow time.Time, err error) {
	err = r.throttle.do(permission{req.verb, kind}, func() error {
		body, serverNow, err = r.api.call(ctx, req)
		return err
	})
	if statusOf(err).Code == http.StatusConflict {
		err = leader.ErrConflict // not kvstore.ErrNotWritten, because a proxy may repeat a PUT
	}
	return body, serverNow, err
}

// entry makes a request whose reply is one Lease.
func (r *register) entry(ctx context.Context, kind kvstore.Kind, req request) (kvstore.Entry, error) {
	body, serverNow, err := r.call(ctx, kind, req)
	if err != nil {
		return kvstore.Entry{}, err
	}
	_, entry, err := decode(body, serverNow)
	return entry, err
}

func (r *register) Get(ctx context.Context, key kvstore.Key) (kvstore.Entry, error) {
	entry, err := r.entry(ctx, key.Kind, request{verb: verbGet, lease: leaseName(r.withPrefix(key))})
	if isMissing(err) {
		return kvstore.Entry{}, nil
	}
	return entry, err
}

func (r *register) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	if key.Kind == kvstore.Line && !r.mayClear.Load() {
		if err := r.checkMayClear(ctx, key.Name); err != nil {
			return kvstore.Entry{}, err
		}
	}
	l, err := replacement(r.withPrefix(key), old, w, time.Now())
	if err != nil {
		return kvstore.Entry{}, err
	}
	body, err := json.Marshal(l)
	if err != nil {
		return kvstore.Entry{}, fmt.Errorf("kubestore: %w", err)
	}
	return r.entry(ctx, key.Kind, request{verb: verbUpdate, lease: l.Metadata.Name, body: body})
}

// checkMayClear comes before the first seat is written. A Role made for client-go
// often allows only get, create and update, and each process would then leave a
// Lease behind for ever.
func (r *register) checkMayClear(ctx context.Context, election string) error {
	nobody := leaseName(r.withPrefix(kvstore.Key{Kind: kvstore.Line, Name: election}))
	for _, probe := range []request{
		{verb: verbDelete, lease: nobody},
		{verb: verbList, query: onlyLease(nobody)},
	} {
		if _, _, err := r.call(ctx, kvstore.Line, probe); err != nil && !isMissing(err) {
			return err
		}
	}
	r.mayClear.Store(true)
	return nil
}

// onlyLease returns the query of a list or watch of one Lease, as the server's cache
// has it. A Role that is limited to that name allows it.
func onlyLease(name string) url.Values {
	return url.Values{"fieldSelector": {"metadata.name=" + name}, "resourceVersion": {"0"}}
}

func (r *register) List(ctx context.Context, kind kvstore.Kind, name string) (map[kvstore.Key]kvstore.Entry, error) {
	selector := kindLabel + "=" + string(kind)
	if name != "" {
		selector += "," + nameLabel + "=" + hash(r.prefix+name)
	}
	body, serverNow, err := r.call(ctx, kind, request{verb: verbList, query: url.Values{"labelSelector": {selector}}})
	if err != nil {
		return nil, err
	}
	var list struct{ Items []json.RawMessage }
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("kubestore: the reply is not a list of Leases: %w", err)
	}
	entries := make(map[kvstore.Key]kvstore.Entry, len(list.Items))
	for _, item := range list.Items {
		key, entry, err := decode(item, serverNow)
		if err != nil {
			return nil, err
		}
		if name, ok := strings.CutPrefix(key.Name, r.prefix); ok && name != "" {
			key.Name = name
			entries[key] = entry
		}
	}
	return entries, nil
}

// Delete leaves alone a Lease that another program created.
func (r *register) Delete(ctx context.Context, key kvstore.Key, old kvstore.Entry) error {
	var l lease
	if json.Unmarshal(old.Raw, &l) != nil || l.Metadata.Labels[managedByLabel] != manager {
		return nil
	}
	options := fmt.Appendf(nil, `{"preconditions":{"uid":%q,"resourceVersion":%q}}`, l.Metadata.UID, l.Metadata.ResourceVersion)
	_, _, err := r.call(ctx, key.Kind, request{verb: verbDelete, lease: l.Metadata.Name, body: options})
	if isMissing(err) {
		return nil
	}
	return err
}
