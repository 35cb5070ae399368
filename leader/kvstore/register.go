// Package kvstore turns any compare-and-swap [Register] into a [leader.Store] that
// is also a [leader.ValueStore] and a [leader.Inspector].
//
// The promise of package leader holds if the register swaps atomically, never
// repeats a revision within an epoch, and shows a new epoch whenever it may have
// rolled back. It may lose or delete any entry, and apply a write late or twice.
// It cannot tell that a process has died, so a crashed leader is replaced only
// when its lease has run out.
//
// A register that is also a [Watcher] hands over without waiting for a poll. One
// that is also a [Lister] carries many candidates, lists its elections, and is
// cleared of what nobody uses. docs/writing-a-store.md is the guide.
package kvstore

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/leader"
)

// A Register keeps entries on a server. Its methods are safe for concurrent use,
// and return as soon as their context ends. Neither side changes a byte slice
// after passing it to the other.
//
// An election needs only its [Record] key. A register may refuse the other kinds,
// in which case a release frees the record and the candidates race for it.
type Register interface {
	// Get returns the latest entry under key. A missing entry is no error: it has
	// an empty Rev and the present Epoch.
	Get(ctx context.Context, key Key) (Entry, error)
	// CompareAndSwap stores w.Data under key and returns the new entry, if the
	// entry's Rev and the server's Epoch are still those of old. The check and the
	// write are one atomic step. An empty old.Rev matches only a missing entry,
	// and a missing entry matches nothing else. If the check fails, the error is
	// [leader.ErrConflict] or [ErrNotWritten]. After any other error the write may
	// yet be applied.
	//
	// old is an entry that this register gave out for key, perhaps long ago.
	CompareAndSwap(ctx context.Context, key Key, old Entry, w Write) (Entry, error)
}

// ErrNotWritten is a [leader.ErrConflict] from a register that sent the write only
// once. Where a client library retries, the conflict may be with the write's own
// first copy. Ruling that out spares a TTL when a release meets a lost record.
var ErrNotWritten = fmt.Errorf("%w", leader.ErrConflict)

// A Kind says what an entry holds.
type Kind string

// The kinds of entry.
const (
	Record Kind = "record" // the record of an election
	Line   Kind = "line"   // seats in the line of an election
	Value  Kind = "value"  // a value of the [leader.ValueStore]
)

// A Key names an entry. Keys that differ in any field name different entries.
type Key struct {
	Kind Kind
	// Name is the election's name or the value's key: from 1 to 600 bytes of UTF-8
	// without control characters.
	Name string
	// Seat is a candidate's nonce in a [Line] key of a [Lister], and otherwise empty.
	Seat string
}

// An Entry is what a register holds under one key.
type Entry struct {
	// Data is what was last written: UTF-8, and at most 65 KiB for a value.
	Data []byte
	// Rev is empty if the entry is missing. Every write gives it a value that this
	// key has never had in this epoch: also a write of the same data, and also after
	// the entry or its whole table was deleted. So the server must choose it.
	Rev string
	// Epoch is the server's identity at the time of this call, not of the write.
	// It changes, to a value that it has never had, whenever the server may have
	// gone back to older data. It is empty for a server that never does.
	Epoch string
	// Age is how long ago the entry was written, by the server's clock, or
	// [leader.AgeUnknown]. A coarse clock rounds it down. No lease rests on it.
	Age time.Duration

	// Most registers leave the remaining fields unset.

	// Foreign is set if a program other than Tenure was the last to name or clear
	// the holder of a record. Data is then empty, or left over from before.
	Foreign *Holder
	// Unused says of a missing record that it has never existed, so the first
	// election need not wait. Only a register that cannot lose data knows that.
	Unused bool
	// Connected says of a [Line] entry that the candidate in [Key.Seat] is known to
	// be running. It is then handed a term that it can lead without a write.
	Connected bool
	// Raw is the register's own, and comes back to it in old. It can hold the parts
	// of the server's object that a write must preserve.
	Raw []byte
}

// A Holder is a leader that another election library has put in a record. The
// record is [leader.Foreign] until it has been seen to keep one Rev for TTL. With
// an empty ID there is no holder, and the record is [leader.Lost].
type Holder struct {
	ID  string
	TTL time.Duration
}

// A Write is the new content of an entry. Only Data has to be stored.
type Write struct {
	Data []byte
	// Record is what Data says, less the version, under a key of kind [Record]. It
	// is for a register that shows the holder to other programs.
	Record leader.Record
	// Notify says that candidates are waiting to hear of this write. It is set for
	// every change of a record except a renewal.
	Notify bool
}

// A Watcher is a [Register] that reports changes of records.
type Watcher interface {
	Register
	// Watch tells o about the record of the named election until stop is called.
	// Neither Watch nor stop waits for I/O or for a call of o, and Watch does not
	// call o itself. A [Store] has at most one watch for each name.
	Watch(name string, o Observer) (stop func())
}

// An Observer hears from a [Watcher]. Its methods do not block, and may be called
// from any goroutine, also after stop. Reports only save time: they may be lost,
// repeated or reordered.
type Observer interface {
	// Changed reports the entry that a write or a deletion left, as Get would have
	// returned it. Writes without [Write.Notify] need not be reported. An entry of
	// unknown Age is taken to be new, and so for a sign that its holder is alive.
	Changed(e Entry)
	// Missed says that a change may have gone unreported, as when the watch has
	// just been established or restored.
	Missed()
}

// A Lister is a [Register] that can list and delete entries. With it each candidate
// has an entry of its own in the line; without it they all contend for one.
type Lister interface {
	Register
	// List returns the entries of one kind that have the given name or, if that is
	// empty, any name.
	List(ctx context.Context, kind Kind, name string) (map[Key]Entry, error)
	// Delete removes the entry under key if its Rev is still that of old, and
	// otherwise returns [leader.ErrConflict]. For a missing entry it may return
	// either that or nil.
	Delete(ctx context.Context, key Key, old Entry) error
}
