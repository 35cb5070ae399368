package zkstore

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/leader"
)

// What this file describes must stay readable: see docs/internals/zookeeper.md.
const (
	format = 1

	// Braces are escaped in names and refused in roots, so these collide with neither.
	recordSuffix = "{state}"
	probeName    = "{probe}"
	valuesName   = "{values}"

	maxRoot = 1024
	maxID   = 256
)

// leaderMark is an ACL entry that matches no password. It tells a leader's znode of ours
// from a classic node's, even when the record is gone, and leaves the data alone.
var leaderMark = zk.ACL{Perms: zk.PermRead, Scheme: "digest", ID: "tenure-leader:1"}

var (
	randomPattern = regexp.MustCompile(`^[A-Z2-7]{1,64}$`) // as from rand.Text
	seatPattern   = regexp.MustCompile(`^([a-zA-Z0-9]+)_(-?[0-9]+)_(-?[0-9]+)$`)
)

// reserved reports whether ZooKeeper refuses r in a path, or this package keeps it
// for itself. Java sees what lies beyond U+FFFF as surrogates, which it refuses.
func reserved(r rune) bool {
	return unicode.IsControl(r) || r >= 0xd800 && r <= 0xf8ff || r >= 0xfff0 || r == '{' || r == '}'
}

// cleanRoot returns path as "/a/b", or "" for the top.
func cleanRoot(path string) (string, error) {
	if len(path) > maxRoot {
		return "", fmt.Errorf("the root has %d bytes: use at most %d", len(path), maxRoot)
	}
	root := ""
	for part := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if part == "." || part == ".." || strings.ContainsFunc(part, reserved) {
			return "", fmt.Errorf(`the root holds %q: use no "." or "..", braces, control characters or emoji`, part)
		}
		if root += "/" + part; root == "/zookeeper" {
			return "", errors.New("/zookeeper belongs to the servers: choose another root")
		}
	}
	return root, nil
}

// leaderPath returns the path of an election's ephemeral znode.
func leaderPath(root, name string) string { return childPath(root, name) }

func valuePath(root, key string) string { return childPath(root+"/"+valuesName, key) }

// childPath returns the path of a child with any name. It escapes no more than it
// must, since classic nodes use an election's name as it is.
func childPath(parent, name string) string {
	special := name == "." || name == ".." || parent == "" && name == "zookeeper"
	path := []byte(parent + "/")
	for i, r := range name {
		if !reserved(r) && r != '/' && r != '%' && (!special || i > 0) {
			path = append(path, string(r)...)
			continue
		}
		for _, b := range []byte(string(r)) {
			path = fmt.Appendf(path, "%%%02X", b)
		}
	}
	return string(path)
}

// leaderData returns what c writes in the ephemeral znode.
func leaderData(c leader.Candidate) []byte {
	u, err := url.Parse(c.Address)
	if err != nil || u.Host == "" {
		return []byte(c.ID)
	}
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return []byte(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
}

// foreignID makes the data of a classic node's znode fit for logs and headers.
func foreignID(data []byte) string {
	text := strings.ToValidUTF8(string(data[:min(len(data), maxID)]), "")
	text = strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
	return cmp.Or(strings.TrimSpace(text), "unknown")
}

// A document is the JSON in a record's znode, or with fewer fields in a seat's or a value's.
type document struct {
	Format  int                `json:"format"`
	State   leader.RecordState `json:"state,omitempty"`
	Version string             `json:"version,omitempty"`
	Epoch   string             `json:"epoch,omitempty"`
	Server  string             `json:"server,omitempty"`
	Token   int64              `json:"token,omitempty,string"`
	TTL     uint32             `json:"ttl_ms"`
	Nonce   string             `json:"nonce,omitempty"`
	ID      string             `json:"id,omitempty"`
	Address string             `json:"address,omitempty"`
	Seq     uint64             `json:"seq,omitempty"`
	Keep    int64              `json:"keep_ms,omitempty"`
}

func (d document) encode() []byte {
	d.Format = format
	data, _ := json.Marshal(d) // strings and integers cannot fail
	return data
}

func (d document) ttl() time.Duration { return time.Duration(d.TTL) * time.Millisecond }

func millis(d time.Duration) uint32 { return uint32(d.Milliseconds()) }

// A record is a [leader.Record] as it is stored.
type record struct {
	leader.Record
	epoch  string // names the line's znode, and so this life of the record's
	server string // the conn.server of the writer
}

func (r record) encode() []byte {
	return document{
		State: r.State, Version: r.Version, Epoch: r.epoch, Server: r.server,
		Token: r.Token, TTL: millis(r.TTL), Nonce: r.Nonce, ID: r.ID, Address: r.Address, Seq: r.Seq,
	}.encode()
}

var errCorrupt = errors.New("is corrupt: remove it with deleteall")

func parseDocument(data []byte) (document, error) {
	var d document
	err := json.Unmarshal(data, &d)
	switch {
	case d.Format > format:
		return d, fmt.Errorf("has format %d, and this release reads format %d: upgrade this node", d.Format, format)
	case err != nil || d.Format != format:
		return d, errCorrupt
	}
	return d, nil
}

func parseRecord(data []byte) (record, error) {
	d, err := parseDocument(data)
	if err != nil {
		return record{}, err
	}
	known := d.State == leader.Held || d.State == leader.Free || d.State == leader.Lost || d.State == leader.Foreign
	if !known || d.Version == "" || !randomPattern.MatchString(d.Epoch) {
		return record{}, errCorrupt
	}
	return record{epoch: d.Epoch, server: d.Server, Record: leader.Record{
		State: d.State, Version: d.Version,
		Token: d.Token, TTL: d.ttl(), Nonce: d.Nonce, ID: d.ID, Address: d.Address, Seq: d.Seq,
	}}, nil
}

// seatPrefix returns the name of c's seat, up to the number that ZooKeeper adds.
func seatPrefix(c leader.Candidate) string { return fmt.Sprintf("%s_%d_", c.Nonce, c.Priority) }

func seatData(c leader.Candidate) []byte {
	return document{TTL: millis(c.TTL), ID: c.ID, Address: c.Address}.encode()
}

// parseSeat returns what a seat's name tells, which is enough to order the line.
func parseSeat(name string) (s seat, ok bool) {
	parts := seatPattern.FindStringSubmatch(name)
	if parts == nil {
		return s, false
	}
	priority, err1 := strconv.ParseInt(parts[2], 10, 32)
	arrival, err2 := strconv.ParseInt(parts[3], 10, 32)
	s.name, s.arrival, s.Nonce, s.Priority = name, arrival, parts[1], int32(priority)
	return s, err1 == nil && err2 == nil
}

// fill adds what a seat's data tells.
func (s *seat) fill(data []byte) bool {
	d, err := parseDocument(data)
	if err != nil {
		return false
	}
	s.ID, s.Address, s.TTL = d.ID, d.Address, d.ttl()
	return true
}

// encode returns a line of JSON, and then the value's data as it is.
func (v value) encode() []byte {
	header := document{Version: v.Version, Keep: v.keep.Milliseconds()}
	if v.keep > 0 {
		header.Keep = max(header.Keep, 1) // zero would keep it for ever
	}
	return slices.Concat(header.encode(), []byte("\n"), v.Data)
}

func parseValue(data []byte) (value, error) {
	header, data, _ := bytes.Cut(data, []byte("\n"))
	d, err := parseDocument(header)
	if err != nil {
		return value{}, err
	}
	if !randomPattern.MatchString(d.Version) || d.Keep < 0 || d.Keep > int64(math.MaxInt64/time.Millisecond) {
		return value{}, errCorrupt
	}
	return value{Value: leader.Value{Data: data, Version: d.Version}, keep: time.Duration(d.Keep) * time.Millisecond}, nil
}
