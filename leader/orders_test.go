package leader_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/internal/history"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// plain starts an elector directly on the store, so that it has the store's values.
func (w *world) plain(election, id string) *leader.Elector {
	e := testenv.StartElector(w, w.store, election, leader.WithID(id), leader.WithTTL(ttl))
	w.pass(0)
	return e
}

func (w *world) setValue(key string, data []byte) {
	w.must(leader.UpdateValue(w.Context(), w.store, key, 0, func([]byte) ([]byte, error) { return data, nil }))
	w.pass(control.PollInterval(interval))
}

func (w *world) order(orders control.Orders) {
	data, err := orders.Encode()
	w.must(err)
	w.setValue(control.Key, data)
}

func TestCordonHoldsInEveryElectionAndAfterARestart(t *testing.T) {
	onFakeTime(t, func(w *world) {
		ax, ay := w.plain("x", "a"), w.plain("y", "a")
		bx := w.plain("x", "b")
		w.order(control.Orders{Cordoned: []string{"a"}})
		w.want(bx.IsLeader() && !ay.IsLeader() && ax.Status().Paused, "a to have stepped down in both")

		w.must(ay.Stop(w.Context()))
		ay = w.plain("y", "a")
		ay.Resume()
		w.pass(3 * ttl)
		w.want(ay.Stats().TermsBegun == 0, "neither a restart nor Resume to lift the cordon")

		w.setValue(control.Key, []byte("corrupt"))
		w.want(ay.IsLeader() && bx.IsLeader(), "corrupt orders to keep nobody out")
	})
}

func TestCordonHoldsForANodeThatStartsDuringAnOutage(t *testing.T) {
	onFakeTime(t, func(w *world) {
		w.order(control.Orders{Cordoned: []string{"a"}})
		w.store.SetDown(true)
		ax, ay, by := w.plain("x", "a"), w.plain("y", "a"), w.plain("y", "b")
		w.pass(ttl + interval/10)
		w.want(ax.Status().Err != nil, "the outage to be reported")
		w.store.SetDown(false)
		w.pass(ttl / 10)
		w.want(by.IsLeader() && ay.Status().Leader.ID == "b", "the other node to lead at once")
		w.pass(ttl)
		w.want(ax.Stats().TermsBegun+ay.Stats().TermsBegun == 0, "the cordoned node to have had no term")
	})
}

type failingValues struct{ leader.ValueStore }

func (failingValues) Value(context.Context, string) (leader.Value, error) {
	return leader.Value{}, errInjected
}

func TestValuesThatAlwaysFailDelayNoElection(t *testing.T) {
	onFakeTime(t, func(w *world) {
		e := testenv.StartElector(w, failingValues{w.store}, "x")
		w.pass(0)
		w.want(e.IsLeader(), "a term")
	})
}

func TestTransferRequestEndsOnlyTheTermThatItNames(t *testing.T) {
	onFakeTime(t, func(w *world) {
		a, b, c := w.plain("x", "a"), w.plain("x", "b"), w.plain("x", "c")
		token := a.Status().Leader.Token
		w.order(control.Orders{Transfers: []control.Transfer{
			{Election: "x", Token: token - 1}, {Election: "y", Token: token}, {Election: "x", Token: token, To: "nobody"},
		}})
		w.want(a.Status().Leader.Token == token, "the term to go on")

		w.order(control.Orders{Transfers: []control.Transfer{{Election: "x", Token: token, To: "c"}}})
		w.pass(3 * ttl)
		w.want(c.IsLeader() && c.Stats().TermsBegun == 1 && b.Stats().TermsBegun == 0, "one handover, to c")
	})
}

func TestHistoryTellsWhyEachTermEndedAndIsBounded(t *testing.T) {
	onFakeTime(t, func(w *world) {
		read := func() []history.Term {
			w.pass(interval)
			value, err := w.store.Value(w.Context(), history.Key("x"))
			w.must(err)
			terms, err := history.Decode(value.Data)
			w.must(err)
			return terms
		}
		w.setValue(history.Key("x"), []byte("corrupt"))
		a := w.plain("x", "a")
		w.plain("x", "b")
		w.must(a.Resign(w.Context()))
		w.pass(interval)
		w.store.SetPartitioned("b", true)
		w.pass(ttl)
		var story strings.Builder
		terms := read()
		for _, term := range terms {
			fmt.Fprintf(&story, "%s:%s ", term.Leader, term.Reason)
		}
		w.want(story.String() == "a:resigned b:lease_expired a: ", "another story than "+story.String())
		w.want(terms[1].Start.Equal(terms[0].End) && terms[2].Start.Sub(terms[1].End) == ttl, "no gap, and then one of a TTL")

		for range 2 * history.MaxTerms {
			w.must(a.Resign(w.Context()))
			w.pass(interval)
		}
		terms = read()
		w.want(len(terms) == history.MaxTerms && terms[len(terms)-1].Token == a.Status().Leader.Token, "the last terms")
	})
}
