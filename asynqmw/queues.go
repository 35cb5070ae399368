package asynqmw

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/basics"
)

// The leader looks for queues that its config lacks once a second. Each queue in Redis
// costs it a command, so it looks less often if there are more than a hundred.
const (
	minDiscoveryPause      = time.Second
	discoveryPausePerQueue = 10 * time.Millisecond
)

// Queue is asynq.Queue for the leader's side of the named queue. Only the leader
// fetches such a task, whatever its handler. It needs no [Guard.Start].
func (g *Guard) Queue(name string) asynq.Option {
	if strings.TrimSpace(name) == "" {
		return asynq.Queue(name) // for Enqueue to refuse
	}
	return asynq.Queue(g.QueueName(name))
}

// QueueName returns the name of the leader's side of a queue, for an asynq.Inspector.
func (g *Guard) QueueName(name string) string { return g.queuePrefix + homeQueue(name) }

func (g *Guard) isLeaderQueue(name string) bool { return strings.HasPrefix(name, g.queuePrefix) }

// validQueues returns the queues that asynq would serve under a config.
func validQueues(config asynq.Config) map[string]int {
	queues := maps.Clone(config.Queues)
	maps.DeleteFunc(queues, func(name string, priority int) bool { return priority <= 0 || strings.TrimSpace(name) == "" })
	if len(queues) == 0 {
		return map[string]int{"default": 1}
	}
	return queues
}

// discover serves the leader's tasks in queues that the config lacks, until Shutdown.
// A producer cannot know the leader's config, so it could not refuse such a task.
func (g *Guard) discover(handler asynq.Handler) {
	served := map[string]bool{}
	for name := range g.config.Queues {
		served[homeQueue(name)] = true
	}
	var all []string
	for basics.Sleep(g.life, max(minDiscoveryPause, time.Duration(len(all))*discoveryPausePerQueue)) {
		if !g.e.IsLeader() {
			continue
		}
		all, _ = g.inspector.Queues() // asynq reports an outage, and the next look comes soon
		queues := g.unservedQueues(all, served)
		if len(queues) == 0 {
			continue
		}
		what := fmt.Sprintf("serving the leader's tasks in %q with further workers", slices.Sorted(maps.Keys(queues)))
		if err := g.startWorker(handler, queues, false); err != nil {
			g.warn(what)(err)
			continue
		}
		g.warn(what)(errors.New("add them to the config's Queues to give them a priority"))
		for name := range queues {
			served[name] = true
		}
	}
}

// unservedQueues returns those of all queues that hold tasks for the leader and are
// not served.
func (g *Guard) unservedQueues(all []string, served map[string]bool) map[string]int {
	found := map[string]int{}
	var others []string
	for _, name := range all {
		switch home := homeQueue(name); {
		case served[home]:
		case g.isLeaderQueue(name):
			found[home] = 1
		case name == home:
			others = append(others, name)
		}
	}
	for _, name := range g.withWaitingTasks(g.life, others) {
		found[name] = 1
	}
	return found
}
