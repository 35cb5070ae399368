package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// slotOf returns the Cluster slot of a key: the CRC-16/XMODEM of its hash tag, or
// else of all of it. go-redis keeps its own function private.
func slotOf(key string) int {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		crc ^= uint16(key[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc) % slots
}

// askNode asks a Cluster node. Only CLUSTER NODES has the epochs and the failed
// nodes, and only CLUSTER SLOTS has the addresses that clients are meant to use.
func askNode(ctx context.Context, rdb *redis.Client, addr string) (answer, error) {
	pipe := rdb.Pipeline()
	nodes, ranges := pipe.ClusterNodes(ctx), pipe.ClusterSlots(ctx)
	if _, err := pipe.Exec(ctx); redis.IsPermissionError(err) {
		return answer{}, fmt.Errorf("%w: add +cluster|nodes +cluster|slots +cluster|myid to the ACL of this user", err)
	} else if err != nil {
		return answer{}, err
	}
	endpoints := map[string]string{}
	for _, r := range ranges.Val() {
		for _, n := range r.Nodes {
			endpoints[n.ID] = n.Addr
		}
	}
	return parseNodes(nodes.Val(), endpoints, addr)
}

// parseNodes parses the reply of the node at origin to CLUSTER NODES. Every member
// is a voter. Primaries alone would not do: a failover changes who they are, and
// a majority of the old ones need not meet a majority of the new.
func parseNodes(text string, endpoints map[string]string, origin string) (answer, error) {
	a := answer{peers: map[string]string{}}
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) < 8 {
			return answer{}, fmt.Errorf("CLUSTER NODES has the malformed line %.200q", line)
		}
		id, flags, epoch := f[0], strings.Split(f[2], ","), f[6]
		listed, _, _ := strings.Cut(f[1], "@")
		addr, own := reachable(cmp.Or(endpoints[id], listed), origin), slices.Contains(flags, "myself")
		switch {
		case own:
			a.voter = id
		case slices.Contains(flags, "noaddr"):
			a.peers[id] = ""
			continue
		case !slices.Contains(flags, "handshake"):
			a.peers[id] = addr
		}
		for _, span := range f[8:] {
			if strings.HasPrefix(span, "[") {
				continue // a slot that is migrating still belongs to its old owner
			}
			from, to, _ := strings.Cut(span, "-")
			first, err1 := strconv.Atoi(from)
			last, err2 := strconv.Atoi(cmp.Or(to, from))
			if err1 != nil || err2 != nil || last < first || last >= slots {
				return answer{}, fmt.Errorf("CLUSTER NODES has the malformed slots %.40q", span)
			}
			a.claims = append(a.claims, claim{primary{"cluster:" + id + ":" + epoch, addr}, first, last, own})
		}
	}
	if a.voter == "" || len(a.claims) == 0 {
		return answer{}, errors.New("this node is not part of a Cluster that serves slots")
	}
	slices.SortFunc(a.claims, func(x, y claim) int { return cmp.Compare(x.first, y.first) })
	return a, nil
}

// reachable completes an address as go-redis does: what a node leaves open, or
// sees as its own machine, is where that node was reached.
func reachable(addr, origin string) string {
	colon := strings.LastIndexByte(addr, ':') // CLUSTER NODES puts no brackets around IPv6
	host, port := strings.Trim(addr[:max(colon, 0)], "[]"), addr[colon+1:]
	originHost, originPort, _ := net.SplitHostPort(origin)
	local := originHost == "localhost" || net.ParseIP(originHost).IsLoopback() || strings.HasSuffix(originHost, ".docker.internal")
	if host == "" || host == "?" || net.ParseIP(host).IsLoopback() && !local {
		host = originHost
	}
	if port == "0" {
		port = originPort
	}
	return net.JoinHostPort(host, port)
}
