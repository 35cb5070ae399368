// Package asynqmw runs asynq tasks on the leader alone, and enqueues each tick of
// a schedule once, however many replicas there are.
//
// A [Server] takes the place of asynq.Server on every replica. The leader runs a
// guarded task like any other. A follower that has fetched one puts it back for the
// leader, which uses up no retry:
//
//	queue ──▶ leader ─────────────────────────────▶ handler
//	  └─────▶ follower ──▶ waits in its queue ────▶ handler, on the leader
//
// A graceful handover waits for running tasks. A lost lease cancels them, and the
// next leader runs them again, also with no retry used.
//
// [New] guards the handlers of an asynq.Server that you run yourself. There a
// follower has to move the task to another queue. A [Scheduler] takes the place of
// asynq.Scheduler.
//
// Delivery stays asynq's: at least once. When a process dies, or cannot reach
// Redis for 30 seconds, asynq counts each task that it held as failed, and retries
// or archives it a minute or two later. So handlers must be safe to repeat, and
// should send [leader.Token] with their writes.
package asynqmw
