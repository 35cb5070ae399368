// Package shard spreads a leader's work over all replicas of a service.
//
// A [Group] divides keys, such as tenants, into a fixed number of shards. Each shard is an
// ordinary election of package leader, so at any instant at most one process is told that it
// owns a key, and each owner of a shard has a higher fencing token than the one before. That
// rests on the same assumptions as any election, and holds even if nodes are given different
// numbers of shards: those that come later own nothing.
//
// The group evens out the shares until they differ by at most one shard, and moves no shard
// that need not move. It counts shards and not their load. A shard that moves is drained first.
// After a crash, the node's shards have no owner for about one TTL.
//
// The number of shards is at most [MaxShards], and a new number takes effect once all nodes
// with the old one have gone. docs/shards.md says how many each store can carry.
package shard
