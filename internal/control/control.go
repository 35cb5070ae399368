// Package control is the stored form of an operator's orders: cordons, and requests to
// transfer a term. They are one value in the store, which every process polls.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// Key names the value.
	Key = "control"
	// A process reads it as often as it renews a lease, but within these bounds.
	minPollInterval, maxPollInterval = 2 * time.Second, 5 * time.Second

	format = 1
)

// PollInterval returns how often a process with this renew interval reads the value.
func PollInterval(renewInterval time.Duration) time.Duration {
	return min(max(renewInterval, minPollInterval), maxPollInterval)
}

// ErrLaterFormat means that a later release wrote the value, which must not be replaced.
var ErrLaterFormat = errors.New("the cordons and transfer requests have a later format: upgrade this program")

// Orders are all that operators ask of the nodes on one store.
type Orders struct {
	Cordoned  []string   `json:"cordoned,omitempty"` // the IDs of nodes that must not lead
	Transfers []Transfer `json:"transfers,omitempty"`
}

// A Transfer asks the leader of one exact term to hand it over.
type Transfer struct {
	Election string    `json:"election"`
	Token    int64     `json:"token,string"`
	To       string    `json:"to,omitempty"` // the successor's ID; empty for the next in line
	Asked    time.Time `json:"asked"`        // lets a later writer clear a request that was left behind
}

type stored struct {
	Format int `json:"format"`
	Orders
}

// Decode reads the value. A missing one holds no orders, and so does one that gives an error.
func Decode(data []byte) (Orders, error) {
	if len(data) == 0 {
		return Orders{}, nil
	}
	var s stored
	err := json.Unmarshal(data, &s)
	if err == nil {
		_, err = s.Encode() // Package time reads some offsets that it refuses to write.
	}
	switch {
	case s.Format > format:
		return Orders{}, ErrLaterFormat
	case err != nil:
		return Orders{}, fmt.Errorf("the value %q is corrupt: %w", Key, err)
	case s.Format != format:
		return Orders{}, fmt.Errorf("the value %q is corrupt: it names no format", Key)
	}
	return s.Orders, nil
}

// Encode returns the value that holds o.
func (o Orders) Encode() ([]byte, error) { return json.Marshal(stored{format, o}) }

// Cordons reports whether the node with this ID must not lead.
func (o Orders) Cordons(id string) bool { return slices.Contains(o.Cordoned, id) }

// TransferOf returns the latest request to end this term.
func (o Orders) TransferOf(election string, token int64) (Transfer, bool) {
	for _, t := range slices.Backward(o.Transfers) {
		if t.Election == election && t.Token == token {
			return t, true
		}
	}
	return Transfer{}, false
}
