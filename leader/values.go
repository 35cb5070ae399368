package leader

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tenure/tenure/internal/basics"
)

// MaxValueSize is the most bytes that a [Value] may hold.
const MaxValueSize = 64 << 10

// ErrConflict means that a compare-and-swap found another version, and changed nothing.
var ErrConflict = errors.New("leader: the value has changed since it was read")

// A ValueStore is a [Store] that keeps small values beside its elections, such as
// cordons, history and the cursors of schedules. Values steer and record. No lease
// rests on one, so a store may lose them or roll them back.
//
// A key is up to 600 bytes of UTF-8 without control characters, and never collides
// with the name of an election. Both methods return as soon as their context ends.
type ValueStore interface {
	Store
	// Value returns the value under key, or the zero Value if there is none. It
	// writes nothing.
	Value(ctx context.Context, key string) (Value, error)
	// SwapValue stores data under key if the value there has the given version,
	// which is empty for a missing value, and otherwise returns [ErrConflict]. The
	// store deletes the value some time after keep has passed without a write. With
	// a keep of zero it stays.
	SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (Value, error)
}

// A Value is a piece of UTF-8 text in a [ValueStore].
type Value struct {
	Data    []byte
	Version string // differs after every write; empty if the value is missing
}

// UpdateValue replaces the value under key by what change makes of it. If another
// writer comes between, it pauses and calls change again, until ctx ends. A missing
// value is passed as nil, and an error from change is returned as it is.
func UpdateValue(ctx context.Context, s ValueStore, key string, keep time.Duration, change func(old []byte) ([]byte, error)) error {
	for maxPause := time.Millisecond; ; maxPause = min(2*maxPause, time.Second) {
		old, err := s.Value(ctx, key)
		if err != nil {
			return err
		}
		data, err := change(old.Data)
		if err != nil {
			return err
		}
		if _, err := s.SwapValue(ctx, key, old.Version, data, keep); !errors.Is(err, ErrConflict) {
			return err
		}
		if !basics.Sleep(ctx, rand.N(maxPause)) {
			return ctx.Err()
		}
	}
}

// An Inspector is a [Store] whose elections can be looked at without joining them.
// Its methods write nothing, and return as soon as their context ends.
type Inspector interface {
	Store
	// Elections lists every election in the store, in any order, without its line.
	Elections(ctx context.Context) ([]Inspection, error)
	// Inspect returns one election with its line. For an election that the store
	// does not have, the record is zero and the line is empty.
	Inspect(ctx context.Context, name string) (Inspection, error)
}

// An Inspection is an election as an [Inspector] found it.
type Inspection struct {
	Name string
	Record
	Age  time.Duration // as in [Snapshot]
	Line []Candidate   // as from [Session.Line]
	Err  error         // why the record could not be read, if it is corrupt or of a later format
}
