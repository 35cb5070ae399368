package redisstore

import (
	"strings"
	"testing"
)

func FuzzParseReply(f *testing.F) {
	f.Add("31 2 1 0 0 \n1\nheld\nN.1.2.held\nabc\n1800000000000001\n5000\n7\nN\n\nhttp://a:1\nid\nwith a newline")
	f.Add("-1 0 0 0 1 ab12\n2\nheld\nv\n\n1\n1\n1\n\n\n\n")
	f.Add("N\n5000\n-3\nhttp://a:1\nid")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := parseReply(text); err == nil {
			if s.TTL < 0 || s.Age < -1 || !strings.HasSuffix(text, "\n"+s.Address+"\n"+s.ID) || strings.Split(text, "\n")[1] != format {
				t.Fatalf("%q gave %+v", text, s)
			}
		}
		if c, err := parseCandidate(text); err == nil && (c.TTL < 0 || !strings.HasPrefix(text, c.Nonce) || !strings.HasSuffix(text, c.ID)) {
			t.Fatalf("%q gave %+v", text, c)
		}
	})
}
