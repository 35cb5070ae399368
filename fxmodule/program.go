package leaderfx

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

// Programs that do not name their election all get the same name. So that two of them
// on one store do not share it by accident, each adds a tag to its nonce. The record then
// shows which program leads, and nothing else needs storing or keeping alive.

// reservedTTLs is for how many TTLs after its last renewal a program keeps the name.
// That outlasts a failover and a quick restart.
const reservedTTLs = 3

const unknownPackage = "00000000"

var (
	tagPattern   = regexp.MustCompile(`fx([0-9a-f]{8})([0-9a-f]{8})$`)
	majorVersion = regexp.MustCompile(`/v[0-9]+(/|$)`)
)

// A program is the digests of a binary's module path and its main package's path.
// Every build of one program has the same.
type program struct{ module, mainPackage string }

// identify returns false if the build does not say which program it is.
func identify(build *debug.BuildInfo) (program, bool) {
	if build == nil {
		return program{}, false
	}
	if build.Main.Path != "" && build.Path != "command-line-arguments" {
		return program{digest(build.Main.Path), digest(build.Path)}, true
	}
	// After "go build main.go" the package has no path, and its module is among the others.
	for _, m := range append([]*debug.Module{&build.Main}, build.Deps...) {
		if m.Path != "" && m.Version == "(devel)" && m.Replace == nil {
			return program{digest(m.Path), unknownPackage}, true
		}
	}
	return program{}, false
}

func digest(path string) string {
	sum := sha256.Sum256([]byte(strings.TrimSuffix(majorVersion.ReplaceAllString(path, "/"), "/")))
	return fmt.Sprintf("%x", sum[:4])
}

func (p program) tag() string { return "fx" + p.module + p.mainPackage }

// programOf returns false for a nonce without a tag, whose node could be of any program.
func programOf(nonce string) (program, bool) {
	parts := tagPattern.FindStringSubmatch(nonce)
	if parts == nil {
		return program{}, false
	}
	return program{parts[1], parts[2]}, true
}

func (p program) differsFrom(other program) bool {
	bothKnown := p.mainPackage != unknownPackage && other.mainPackage != unknownPackage
	return p.module != other.module || bothKnown && p.mainPackage != other.mainPackage
}

// reserve returns store, with sessions that fail while another program has their election.
// It keeps the optional interfaces that store has.
func (p program) reserve(store leader.Store) leader.Store {
	base := reservedStore{store, p}
	values, hasValues := store.(leader.ValueStore)
	inspector, hasInspector := store.(leader.Inspector)
	switch {
	case hasValues && hasInspector:
		return &struct {
			reservedStore
			valueMethods
			inspectorMethods
		}{base, values, inspector}
	case hasValues:
		return &struct {
			reservedStore
			valueMethods
		}{base, values}
	}
	return &base
}

type valueMethods interface {
	Value(ctx context.Context, key string) (leader.Value, error)
	SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error)
}

type inspectorMethods interface {
	Elections(ctx context.Context) ([]leader.Inspection, error)
	Inspect(ctx context.Context, name string) (leader.Inspection, error)
}

type reservedStore struct {
	leader.Store
	program program
}

func (s reservedStore) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	if name != defaultName {
		return s.Store.Join(name, c, l)
	}
	m := &reservedSession{Listener: l, program: s.program, nonce: c.Nonce}
	c.Nonce += s.program.tag()
	var err error
	m.Session, err = s.Store.Join(name, c, m)
	return m, err
}

// A reservedSession stands between an Elector and its store. While another program has the
// election, it keeps the node out of the line and the record from the Elector.
type reservedSession struct {
	leader.Session
	leader.Listener
	program program
	nonce   string // without the tag, as the Elector knows it

	mu            sync.Mutex
	looked        bool      // some record has been seen
	version       string    // of the last one
	rival         string    // the ID of the other program's last leader
	reservedUntil time.Time // for the other program
}

func (m *reservedSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return m.request(ctx, r, func() (leader.Snapshot, error) { return m.Session.Read(ctx, r) })
}

func (m *reservedSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return m.request(ctx, r, func() (leader.Snapshot, error) { return m.Session.Swap(ctx, r, version, token) })
}

func (m *reservedSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return m.request(ctx, r, func() (leader.Snapshot, error) { return m.Session.Release(ctx, r, h) })
}

func (m *reservedSession) Line(ctx context.Context) ([]leader.Candidate, error) {
	line, err := m.Session.Line(ctx)
	for i := range line {
		line[i].Nonce = m.untag(line[i].Nonce)
	}
	return line, err
}

func (m *reservedSession) Announce(s leader.Snapshot) {
	wasAdmitted := m.admitted()
	if err := m.vet(&s); err == nil {
		m.Listener.Announce(s)
	} else if wasAdmitted {
		m.Wake() // the next request leaves the line
	}
}

// request calls send only once a read from outside the line has found the name free.
func (m *reservedSession) request(ctx context.Context, r leader.Request, send func() (leader.Snapshot, error)) (leader.Snapshot, error) {
	if !m.admitted() {
		outside := r
		outside.Standing = false
		s, err := m.Session.Read(ctx, outside)
		if err == nil {
			err = m.vet(&s)
		}
		if err != nil {
			return leader.Snapshot{}, err
		}
	}
	s, err := send()
	if err == nil {
		err = m.vet(&s)
	}
	return s, err
}

func (m *reservedSession) admitted() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.looked && m.rival == ""
}

// vet takes note of s, and makes it fit for the Elector. It returns an error while the name
// is another program's.
func (m *reservedSession) vet(s *leader.Snapshot) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.State == leader.Held && s.Version != m.version {
		holder, tagged := programOf(s.Nonce)
		switch {
		case tagged && !m.program.differsFrom(holder):
			m.reservedUntil = time.Time{}
		// A node without a tag that follows the other program is taken to belong to it.
		case tagged || m.rival != "":
			m.rival, m.reservedUntil = s.ID, time.Now().Add(reservedTTLs*s.TTL-max(s.Age, 0))
		}
	}
	m.looked, m.version = true, s.Version
	if time.Now().Before(m.reservedUntil) {
		return fmt.Errorf("leaderfx: another program, on node %q, already uses the default election %q in this store, "+
			"so this one takes no part: set a name of its own in leaderfx.Config.Name", m.rival, defaultName)
	}
	m.rival = ""
	s.Nonce = m.untag(s.Nonce)
	return nil
}

// untag leaves the nonces of other nodes as they are, since the Elector only hands those back.
func (m *reservedSession) untag(nonce string) string {
	if nonce == m.nonce+m.program.tag() {
		return m.nonce
	}
	return nonce
}
