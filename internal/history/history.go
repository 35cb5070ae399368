// Package history is the stored form of an election's last terms.
package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// Keep is how long a history outlasts its last change.
	Keep = 30 * 24 * time.Hour
	// MaxTerms is how many terms a history holds.
	MaxTerms = 32

	format = 1
)

var errLaterFormat = errors.New("the history has a later format: upgrade this program")

// A Term is one entry. Its leader writes it at the start and at the end, and a node that
// takes over from a lost leader writes the end for it. A field that nobody wrote is zero.
// Times are by the writer's wall clock.
type Term struct {
	Token  int64     `json:"token,string"`
	Leader string    `json:"leader"`
	Start  time.Time `json:"start,omitzero"`
	End    time.Time `json:"end,omitzero"` // when it stopped admitting work, or was last renewed
	Reason string    `json:"reason,omitempty"`
}

type stored struct {
	Format int    `json:"format"`
	Terms  []Term `json:"terms"`
}

// Key names the value that holds an election's history.
func Key(election string) string { return "history/" + election }

// Decode returns the terms in a value, the oldest first. A missing value has none.
func Decode(data []byte) ([]Term, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var s stored
	err := json.Unmarshal(data, &s)
	if err == nil {
		_, err = json.Marshal(s) // Package time reads some offsets that it refuses to write.
	}
	switch {
	case s.Format > format:
		return nil, errLaterFormat
	case err != nil:
		return nil, fmt.Errorf("the history is corrupt, and begins again with the next term: %w", err)
	}
	return s.Terms, nil
}

// Merge adds terms to a stored history. Where a term is known, it fills in only what is
// missing, so the writers may come in any order. A corrupt history begins again.
func Merge(data []byte, terms ...Term) ([]byte, error) {
	known, err := Decode(data)
	if errors.Is(err, errLaterFormat) {
		return nil, err
	}
	for _, t := range terms {
		i := slices.IndexFunc(known, func(k Term) bool { return k.Token == t.Token })
		if i < 0 {
			known = append(known, t)
			continue
		}
		if known[i].Start.IsZero() {
			known[i].Start = t.Start
		}
		if known[i].End.IsZero() {
			known[i].End, known[i].Reason = t.End, t.Reason
		}
	}
	slices.SortFunc(known, func(a, b Term) int { return cmp.Compare(a.Token, b.Token) })
	return json.Marshal(stored{format, known[max(0, len(known)-MaxTerms):]})
}
