package rules

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tenure/tenure/leader"
)

const maxKey = 600

// CheckValue returns why a [leader.ValueStore] must refuse these arguments, or nil.
func CheckValue(key string, data []byte, keep time.Duration) error {
	switch {
	case key == "" || len(key) > maxKey || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl):
		return fmt.Errorf("the key %.64q is not usable: use 1 to %d bytes of UTF-8 without control characters", key, maxKey)
	case len(data) > leader.MaxValueSize:
		return fmt.Errorf("the value for %.64q has %d bytes: use at most %d", key, len(data), leader.MaxValueSize)
	case !utf8.Valid(data):
		return fmt.Errorf("the value for %.64q is not UTF-8: encode it as text", key)
	case keep < 0:
		return fmt.Errorf("the value for %.64q is to be kept for %v: use 0 to keep it for ever", key, keep)
	}
	return nil
}
