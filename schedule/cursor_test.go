package schedule

import (
	"testing"
	"time"
)

func FuzzDecodeCursor(f *testing.F) {
	for _, seed := range []string{"", "null", `{"at":1800000000}`, `{"spec":"x","at":-1}`, `{"at":1e99}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		now := time.Unix(1.8e9, 0)
		stored, err := decodeCursor(data, now)
		if age := now.Sub(time.Unix(stored.At, 0)); err == nil && (age > maxCursorAge || age < -maxCursorLead) {
			t.Errorf("%q passes for a cursor that is %v old", data, age)
		}
		if err != nil && stored != (storedCursor{}) {
			t.Errorf("%q is refused, and yet gives %v", data, stored)
		}
	})
}
