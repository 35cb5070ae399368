package kubestore

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader/kvstore"
)

const (
	// The server ends a watch after watchLength. One that lasts watchGrace longer has
	// a dead connection.
	watchLength, watchGrace = time.Minute, 10 * time.Second
	// Two watches of one Lease begin at least watchPause apart.
	watchPause = time.Second
)

func (r *register) Watch(name string, o kvstore.Observer) (stop func()) {
	ctx, stop := context.WithCancel(r.ctx)
	lease := leaseName(r.withPrefix(kvstore.Key{Kind: kvstore.Record, Name: name}))
	r.watches.Go(func() {
		for {
			next := time.Now().Add(watchPause + rand.N(watchPause))
			r.watchOnce(ctx, lease, o)
			if !basics.Sleep(ctx, time.Until(next)) || ctx.Err() != nil {
				return
			}
		}
	})
	return stop
}

// watchOnce returns when the watch ends, for whatever reason: the polls report an
// outage. Only the latest state matters, so each watch begins with the present one
// and none resumes another. An expired resourceVersion (410) is thus no special case.
// Only a deletion between two watches goes unreported, and nobody needs to hurry then.
func (r *register) watchOnce(ctx context.Context, lease string, o kvstore.Observer) {
	ctx, cancel := context.WithTimeout(ctx, watchLength+watchGrace)
	defer cancel()
	stop := context.AfterFunc(r.api.client.connection(), cancel)
	defer stop()
	query := onlyLease(lease)
	query.Set("watch", "true")
	query.Set("timeoutSeconds", strconv.Itoa(int(watchLength.Seconds())))
	var stream io.ReadCloser
	var serverStart time.Time
	err := r.throttle.do(permission{verbWatch, kvstore.Record}, func() (err error) {
		stream, serverStart, err = r.api.open(ctx, request{verb: verbWatch, query: query})
		return err
	})
	if err != nil {
		return
	}
	defer stream.Close()
	start := time.Now()

	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		if events.Decode(&event) != nil {
			return
		}
		serverNow := serverStart
		if !serverStart.IsZero() {
			serverNow = serverStart.Add(time.Since(start))
		}
		_, entry, err := decode(event.Object, serverNow)
		if err != nil {
			return // the object of an ERROR event is a Status
		}
		if event.Type == "DELETED" {
			entry = kvstore.Entry{}
		}
		o.Changed(entry)
	}
}
