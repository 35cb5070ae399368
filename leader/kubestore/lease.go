package kubestore

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// This file holds the stored format, which docs/internals/kubernetes.md describes.
const (
	kindLabel      = "tenure/kind"
	nameLabel      = "tenure/name-hash"
	managedByLabel = "app.kubernetes.io/managed-by" // set only on a Lease that the store creates
	manager        = "tenure"

	nameAnnotation = "tenure/name"
	seatAnnotation = "tenure/seat"
	dataAnnotation = "tenure/data"
	specAnnotation = "tenure/spec" // shows whether another program has written the spec since

	// placeholder holds the Lease of a Lost record, so that client-go waits as well.
	placeholder = "tenure-placeholder"
	// microTime is the only form of a time that the API server takes in a Lease.
	microTime = "2006-01-02T15:04:05.000000Z"
	// neverVersion is a resourceVersion that no Lease has. A PUT with it creates a
	// missing Lease and conflicts with any other. Unlike a POST, it is allowed by a
	// Role that is limited to the Lease's name.
	neverVersion = "1"

	maxLeaseName = 253
	maxSlug      = 63
)

var (
	leaseNamePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	hashedPattern    = regexp.MustCompile(`\.(record|line|value)\.[0-9a-f]{32}$`)
	notAlphanumeric  = regexp.MustCompile(`[^a-z0-9]+`)
)

// leaseName returns the name of key's Lease. No two keys get the same one, since
// a name that looks like a hashed one is hashed too.
func leaseName(key kvstore.Key) string {
	if key.Kind == kvstore.Record && len(key.Name) <= maxLeaseName &&
		leaseNamePattern.MatchString(key.Name) && !hashedPattern.MatchString(key.Name) {
		return key.Name
	}
	slug := notAlphanumeric.ReplaceAllString(strings.ToLower(key.Name), "-")
	slug = strings.Trim(slug[:min(len(slug), maxSlug)], "-")
	return cmp.Or(slug, manager) + "." + string(key.Kind) + "." + hash(key.Name+"\x00"+key.Seat)
}

func hash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:16])
}

// A lease has the fields of a Lease that the store uses, and those that it must
// not lose when it replaces the object.
type lease struct {
	Metadata metadata `json:"metadata"`
	Spec     spec     `json:"spec"`
}

type metadata struct {
	Name            string            `json:"name"`
	UID             string            `json:"uid,omitempty"`
	ResourceVersion string            `json:"resourceVersion"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	OwnerReferences json.RawMessage   `json:"ownerReferences,omitempty"`
	Finalizers      []string          `json:"finalizers,omitempty"`
	// ManagedFields says when each writer last changed the object, by the server's clock.
	ManagedFields []struct{ Time time.Time } `json:"managedFields,omitempty"`
}

type spec struct {
	HolderIdentity       string `json:"holderIdentity,omitempty"`
	LeaseDurationSeconds int32  `json:"leaseDurationSeconds,omitempty"`
	AcquireTime          string `json:"acquireTime,omitempty"`
	RenewTime            string `json:"renewTime,omitempty"`
	LeaseTransitions     int32  `json:"leaseTransitions,omitempty"`
	Strategy             string `json:"strategy,omitempty"`
	PreferredHolder      string `json:"preferredHolder,omitempty"`
}

// stamp differs after any write by client-go, which leaves the annotations alone.
func (s spec) stamp() string { return s.RenewTime + " " + s.HolderIdentity }

// decode returns the key and entry in a Lease that the server sent at serverNow,
// which is zero if unknown. The key is zero if no store has written the Lease.
func decode(raw []byte, serverNow time.Time) (kvstore.Key, kvstore.Entry, error) {
	var l lease
	if err := json.Unmarshal(raw, &l); err != nil {
		return kvstore.Key{}, kvstore.Entry{}, fmt.Errorf("kubestore: the reply is not a Lease: %w", err)
	}
	m := l.Metadata
	if m.UID == "" || m.ResourceVersion == "" {
		return kvstore.Key{}, kvstore.Entry{}, errors.New("kubestore: the reply is not a Lease: it lacks a uid or resourceVersion")
	}
	key := kvstore.Key{Kind: kvstore.Kind(m.Labels[kindLabel]), Name: m.Annotations[nameAnnotation], Seat: m.Annotations[seatAnnotation]}
	entry := kvstore.Entry{Data: []byte(m.Annotations[dataAnnotation]), Rev: m.UID + "/" + m.ResourceVersion, Age: m.age(serverNow), Raw: raw}
	if key.Kind != kvstore.Line && key.Kind != kvstore.Value && m.Annotations[specAnnotation] != l.Spec.stamp() {
		entry.Foreign = &kvstore.Holder{ID: l.Spec.HolderIdentity, TTL: time.Duration(l.Spec.LeaseDurationSeconds) * time.Second}
	}
	return key, entry, nil
}

// age is never too high, although the server cuts its times to whole seconds.
func (m metadata) age(serverNow time.Time) time.Duration {
	var written time.Time
	for _, field := range m.ManagedFields {
		if field.Time.After(written) {
			written = field.Time
		}
	}
	if written.IsZero() || serverNow.IsZero() {
		return leader.AgeUnknown
	}
	return max(0, serverNow.Sub(written.Add(time.Second)))
}

// replacement returns the Lease that puts w in the place of old. It carries old's
// UID, without which a PUT would bring back a Lease that has been deleted.
func replacement(key kvstore.Key, old kvstore.Entry, w kvstore.Write, now time.Time) (lease, error) {
	var l lease
	m := &l.Metadata
	if old.Rev == "" {
		*m = metadata{Name: leaseName(key), ResourceVersion: neverVersion, Labels: map[string]string{managedByLabel: manager}}
	} else if err := json.Unmarshal(old.Raw, &l); err != nil {
		return l, fmt.Errorf("kubestore: %w", err)
	}
	m.ManagedFields = nil // the server keeps its own

	// A PUT that changes nothing would keep its resourceVersion.
	if now.UTC().Format(microTime) == l.Spec.RenewTime {
		now = now.Add(time.Microsecond)
	}
	l.Spec.RenewTime = now.UTC().Format(microTime)

	m.Labels = merge(m.Labels, map[string]string{kindLabel: string(key.Kind), nameLabel: hash(key.Name)})
	m.Annotations = merge(m.Annotations, map[string]string{nameAnnotation: key.Name, dataAnnotation: string(w.Data)})
	switch key.Kind {
	case kvstore.Record:
		l.Spec.show(w.Record)
		m.Annotations[specAnnotation] = l.Spec.stamp()
	case kvstore.Line:
		m.Annotations[seatAnnotation] = key.Seat
	}
	return l, nil
}

func merge(old, changes map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, old)
	maps.Copy(merged, changes)
	return merged
}

// show tells kubectl and client-go who holds the record.
func (s *spec) show(r leader.Record) {
	var holder string
	switch r.State {
	case leader.Held:
		// client-go would take a Lease with its own identity for its own, so the ID is not enough.
		holder = fmt.Sprintf("%s_%.8s", r.ID, r.Nonce)
	case leader.Lost:
		holder = placeholder
	}
	if holder != s.HolderIdentity {
		s.HolderIdentity, s.AcquireTime = holder, s.RenewTime
		if r.State == leader.Held {
			s.LeaseTransitions = max(s.LeaseTransitions+1, 0) // the server refuses one that has overflowed
		}
	}
	// client-go overlooks a renewal within the same second as the one before it.
	s.LeaseDurationSeconds = int32((r.TTL+time.Second-1)/time.Second) + 1
}
