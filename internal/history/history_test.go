package history

import (
	"errors"
	"math"
	"testing"
)

func FuzzMerge(f *testing.F) {
	f.Add([]byte(`{"format":1,"terms":[{"token":"7","leader":"a","start":"2027-01-04T10:00:00Z","reason":"resigned"}]}`))
	f.Add([]byte(`{"format":2,"terms":7}`))
	f.Add([]byte(`{"format":1,"terms":[{"token":"7","start":"2027-01-04T10:00:00+24:00"}]}`))
	f.Add([]byte(`corrupt`))
	f.Fuzz(func(t *testing.T, data []byte) {
		merged, err := Merge(data, Term{Token: math.MaxInt64, Leader: "new"})
		if errors.Is(err, errLaterFormat) {
			return
		}
		terms, decodeErr := Decode(merged)
		if err != nil || decodeErr != nil || len(terms) > MaxTerms || terms[len(terms)-1].Token != math.MaxInt64 {
			t.Fatalf("the history became %s (%v, %v)", merged, err, decodeErr)
		}
	})
}
