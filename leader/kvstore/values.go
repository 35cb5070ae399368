package kvstore

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// A stored value begins with a line of valueHeader and the milliseconds for which it is kept.
const valueHeader = "tenure-value/1 keep="

// Value implements [leader.ValueStore].
func (s *Store) Value(ctx context.Context, key string) (leader.Value, error) {
	if err := rules.CheckValue(key, nil, 0); err != nil {
		return leader.Value{}, fmt.Errorf("kvstore: %w", err)
	}
	e, err := s.getValue(ctx, key)
	if err != nil {
		return leader.Value{}, err
	}
	return decodeValue(e), nil
}

// SwapValue implements [leader.ValueStore].
func (s *Store) SwapValue(ctx context.Context, key, version string, data []byte, keep time.Duration) (leader.Value, error) {
	if err := rules.CheckValue(key, data, keep); err != nil {
		return leader.Value{}, fmt.Errorf("kvstore: %w", err)
	}
	old, err := s.getValue(ctx, key)
	if err != nil {
		return leader.Value{}, err
	}
	if decodeValue(old).Version != version {
		return leader.Value{}, leader.ErrConflict
	}
	millis := keep.Milliseconds()
	if keep%time.Millisecond != 0 {
		millis++
	}
	w := Write{Data: fmt.Appendf(nil, "%s%d\n%s", valueHeader, millis, data)}
	e, err := s.register.CompareAndSwap(ctx, Key{Kind: Value, Name: key}, old, w)
	if err != nil {
		return leader.Value{}, err
	}
	e.Age = 0 // however short the keep, the caller learns what it wrote
	return decodeValue(e), nil
}

func (s *Store) getValue(ctx context.Context, key string) (Entry, error) {
	if err := s.ready(ctx); err != nil {
		return Entry{}, err
	}
	return s.register.Get(ctx, Key{Kind: Value, Name: key})
}

// decodeValue returns the zero Value for an entry that is missing or has expired. One
// without a header is returned whole, so that its reader can judge and replace it.
func decodeValue(e Entry) leader.Value {
	header, data, _ := bytes.Cut(e.Data, []byte("\n"))
	digits, ours := strings.CutPrefix(string(header), valueHeader)
	keep, err := strconv.ParseInt(digits, 10, 64)
	switch {
	case !ours || err != nil:
		data = e.Data
	case keep > 0 && e.Age.Milliseconds() >= keep:
		return leader.Value{}
	}
	return leader.Value{Data: bytes.Clone(data), Version: version(e)}
}
