package control

import (
	"bytes"
	"testing"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"format":1,"cordoned":["a"],"transfers":[{"election":"x","token":"7","to":"b","asked":"2027-01-04T10:00:00Z"}]}`))
	f.Add([]byte(`{"format":2,"cordoned":["a"]}`))
	f.Add([]byte(`{"format":1,"cordoned":["a"],"transfers":7}`))
	f.Add([]byte(`{"format":1,"transfers":[{"asked":"2027-01-04T10:00:00+24:00"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		orders, err := Decode(data)
		if err != nil && len(orders.Cordoned)+len(orders.Transfers) > 0 {
			t.Fatalf("%+v came with the error %v", orders, err)
		}
		first, err := orders.Encode()
		if err != nil {
			t.Fatal(err)
		}
		again, err := Decode(first)
		second, _ := again.Encode()
		if err != nil || !bytes.Equal(first, second) {
			t.Fatalf("%s became %s (%v)", first, second, err)
		}
	})
}
