package storetest

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

var cases = []struct {
	name string
	run  func(*election)
}{
	{"SwapNeedsTheCurrentVersion", swapNeedsTheCurrentVersion},
	{"OneOfManySwapsWins", oneOfManySwapsWins},
	{"VersionsNeverRepeat", versionsNeverRepeat},
	{"LostRecordIsNotFree", lostRecordIsNotFree},
	{"PlaceholderIsRaised", placeholderIsRaised},
	{"RecordWithAnOldTokenIsLost", recordWithAnOldTokenIsLost},
	{"ReleaseEndsOneExactTerm", releaseEndsOneExactTerm},
	{"ReleaseFollowsTheLine", releaseFollowsTheLine},
	{"ReleaseHonoursTheChosenSuccessor", releaseHonoursTheChosenSuccessor},
	{"DepartedCandidatesLeaveTheLine", departedCandidatesLeaveTheLine},
	{"ChangesAreAnnounced", changesAreAnnounced},
	{"TextStaysText", textStaysText},
	{"RequestsEndWithTheirContext", requestsEndWithTheirContext},
	{"ElectorsHandOver", electorsHandOver},
	{"AgeCountsFromTheLastChange", ageCountsFromTheLastChange},
	{"ValueNeedsTheCurrentVersion", valueNeedsTheCurrentVersion},
	{"OneOfManyValueSwapsWins", oneOfManyValueSwapsWins},
	{"ValuesStayText", valuesStayText},
	{"ValueRequestsEndWithTheirContext", valueRequestsEndWithTheirContext},
	{"InspectOnlyReads", inspectOnlyReads},
	{"ElectionsAreListed", electionsAreListed},
}

func (e *election) wantUnchanged(after string, got, want leader.Snapshot) {
	e.Helper()
	if got.Record != want.Record {
		e.Fatalf("%s changed the record to\n%+v from\n%+v", after, got.Record, want.Record)
	}
}

func swapNeedsTheCurrentVersion(e *election) {
	a, b := e.join("same"), e.join("same")
	first := a.take(firstToken)
	renewed := a.swap(first.Version, firstToken)
	a.wantHolds(renewed, firstToken)
	if renewed.Seq != a.request.Seq {
		e.Fatalf("the record names request %d, want %d", renewed.Seq, a.request.Seq)
	}
	e.wantUnchanged("a read", b.read(), renewed)
	e.wantUnchanged("a challenger's stale swap", b.swap(first.Version, firstToken+1), renewed)
	e.wantUnchanged("the holder's stale swap", a.swap(first.Version, firstToken), renewed)
	e.wantUnchanged("a swap without a version", b.swap("", firstToken+1), renewed)
	b.wantHolds(b.swap(renewed.Version, firstToken+1), firstToken+1)
}

func oneOfManySwapsWins(e *election) {
	members := []*member{e.join("a"), e.join("b"), e.join("c"), e.join("d")}
	for round := range int64(20) {
		version := members[0].read().Version
		won := make([]bool, len(members))
		var race sync.WaitGroup
		for i, m := range members {
			race.Go(func() {
				token := firstToken + 10*round + int64(i)
				s, err := m.try(m.swapCall(version, token))
				if err != nil {
					e.Error(err)
				}
				won[i] = s.Token == token
			})
		}
		race.Wait()
		if i := slices.Index(won, true); i < 0 || slices.Contains(won[i+1:], true) {
			e.Fatalf("swaps that won: %v, want exactly one", won)
		}
	}
}

func versionsNeverRepeat(e *election) {
	a := e.join("a")
	seen := map[string]bool{}
	for range 3 {
		a.request.Seq = 0 // the very same requests again, as if applied twice
		s := a.read()
		for range 3 {
			if seen[s.Version] {
				e.Fatalf("version %q came twice", s.Version)
			}
			seen[s.Version] = true
			s = a.swap(s.Version, firstToken)
		}
		e.must(e.backend.Lose(e.name))
	}
}

func lostRecordIsNotFree(e *election) {
	a := e.join("a")
	a.request.Token = firstToken
	for name, request := range map[string]func(held leader.Snapshot) leader.Snapshot{
		"read":    func(leader.Snapshot) leader.Snapshot { return a.read() },
		"swap":    func(held leader.Snapshot) leader.Snapshot { return a.swap(held.Version, firstToken) },
		"release": func(leader.Snapshot) leader.Snapshot { return a.release(firstToken, "") },
	} {
		held := a.take(firstToken)
		e.must(e.backend.Lose(e.name))
		if s := request(held); s.State != leader.Lost || s.Token != firstToken || s.TTL != longTTL || s.Nonce != "" {
			e.Fatalf("a %s after a loss left %+v, want a placeholder with the caller's token and TTL", name, s.Record)
		}
	}
}

func placeholderIsRaised(e *election) {
	a, b := e.join("a"), e.join("b")
	a.take(firstToken)
	e.must(e.backend.Lose(e.name))
	a.request.Token, b.request.Token, b.request.TTL = 999, firstToken, 2*longTTL
	low, high := a.read(), b.read()
	if high.State != leader.Lost || high.Token != firstToken || high.TTL != 2*longTTL || high.Version == low.Version {
		e.Fatalf("a caller that knows more left %+v after %+v", high.Record, low.Record)
	}
	e.wantUnchanged("a caller that knows less", a.read(), high)
	e.wantUnchanged("a swap on the placeholder as it was", a.swap(low.Version, firstToken+1), high)
	b.wantHolds(b.swap(high.Version, firstToken), firstToken)
}

func recordWithAnOldTokenIsLost(e *election) {
	a, b := e.join("a"), e.join("b")
	b.request.Standing = false
	wantLost := func(old leader.Snapshot) {
		b.request.Token = old.Token
		e.wantUnchanged("a caller that has seen the same token", b.read(), old)
		b.request.Token += 5
		if s := b.swap(old.Version, old.Token+6); s.State != leader.Lost || s.Token != b.request.Token {
			e.Fatalf("a caller that has seen a later term left %+v after %+v, want a placeholder with its token", s.Record, old.Record)
		}
	}
	wantLost(a.take(firstToken))
	a.take(firstToken + 10)
	wantLost(a.release(firstToken+10, ""))
}

func releaseEndsOneExactTerm(e *election) {
	a, b := e.join("same"), e.join("same")
	b.request.Standing = false
	held := a.take(firstToken)
	e.wantUnchanged("another process's release", b.release(firstToken, ""), held)
	e.wantUnchanged("the release of an earlier term", a.release(firstToken-1, ""), held)
	free := a.release(firstToken, "")
	if free.State != leader.Free || free.Token != firstToken || free.Nonce != "" || free.Version == held.Version {
		e.Fatalf("a release with nobody in line left %+v", free.Record)
	}
	e.wantUnchanged("a repeated release", a.release(firstToken, ""), free)
	e.wantUnchanged("a late renewal", a.swap(held.Version, firstToken), free)
}

func releaseFollowsTheLine(e *election) {
	priority := func(n int32) func(*leader.Candidate) { return func(c *leader.Candidate) { c.Priority = n } }
	holder := e.join("holder")
	low, early, late, high := e.join("low", priority(-5)), e.join("early"), e.join("late"), e.join("high", priority(7))
	holder.take(firstToken)
	for _, m := range []*member{low, early, late, high, early} {
		m.read()
	}
	want := []leader.Candidate{high.Candidate, early.Candidate, late.Candidate, low.Candidate}
	if line := holder.line(); !slices.Equal(line, want) {
		e.Fatalf("the line is\n%+v, want\n%+v", line, want)
	}
	if first, third := high.read(), late.read(); first.Ahead != 0 || first.Outranked || third.Ahead != 2 || !third.Outranked {
		e.Fatalf("the first in line is told %+v, and the third %+v", first, third)
	}
	// A holder that still stands goes to the back of those with its priority.
	token := int64(firstToken)
	for _, next := range []*member{high, early, late, holder, low} {
		s := holder.release(token, "")
		token++
		next.wantHolds(s, token)
		if s.Seq != 0 && s.Seq != next.request.Seq {
			e.Fatalf("%s's term names request %d, want its last, %d", next.ID, s.Seq, next.request.Seq)
		}
		holder, next.request.Standing = next, false
	}
}

func releaseHonoursTheChosenSuccessor(e *election) {
	a, b, c := e.join("a"), e.join("b"), e.join("c")
	a.take(firstToken)
	b.read()
	c.read()
	c.wantHolds(a.release(firstToken, c.Nonce), firstToken+1)
	b.wantHolds(c.release(firstToken+1, "NOBODY"), firstToken+2)
}

func departedCandidatesLeaveTheLine(e *election) {
	a, withdrawn, stays := e.join("a"), e.join("withdrawn"), e.join("stays")
	silent := e.join("silent", func(c *leader.Candidate) { c.TTL = 200 * time.Millisecond })
	a.take(firstToken)
	withdrawn.read()
	// A store may derive its timeouts from this short TTL, and a busy machine exceed them.
	e.eventually("a poll of the candidate with a short TTL", func() bool {
		_, err := silent.try(silent.session.Read)
		return err == nil
	})
	stays.read()
	withdrawn.request.Standing = false
	withdrawn.read()
	if slices.Contains(a.line(), withdrawn.Candidate) {
		e.Fatal("a candidate that no longer stands is still in line")
	}
	e.eventually("the silent candidate to leave the line", func() bool { return len(a.line()) == 1 })
	stays.wantHolds(a.release(firstToken, silent.Nonce), firstToken+1)
}

func changesAreAnnounced(e *election) {
	if e.backend.PollsOnly {
		e.Skip("the store only polls")
	}
	a, b, c := e.join("a"), e.join("b"), e.join("c")
	token := int64(firstToken)
	s := a.take(token)
	b.read()
	c.read()
	announced := func(match func(leader.Record) bool) bool { return b.hasHeard(match) && c.hasHeard(match) }
	// The first ones may come before the others are listening. Renewals need not be announced.
	e.eventually("a new term to be announced", func() bool {
		token++
		s = a.swap(s.Version, token)
		return announced(func(rec leader.Record) bool { return rec.Nonce == a.Nonce })
	})
	s = a.release(token, "")
	e.eventually("the handover to be announced", func() bool {
		return announced(func(rec leader.Record) bool { return rec == s.Record })
	})
}

func textStaysText(e *election) {
	base := e.name
	for i, name := range []string{"", "/a", "/../b", "%2Fa", ":state", " '\"]]--*?[ü日本", strings.Repeat("n", 256-len(base))} {
		e.name = base + name
		text := func(c *leader.Candidate) {
			c.ID, c.Address = c.ID+" {\"'\\%s:/ü}"+name[:min(len(name), 200)], "https://[::1]:8443"
		}
		a, b := e.join("a", text), e.join("b", text)
		if s := b.read(); s.State == leader.Held {
			e.Fatalf("election %q shares a record with another", e.name)
		}
		token := firstToken + 10*int64(i)
		a.take(token)
		b.wantHolds(a.release(token, ""), token+1)
	}
}

func requestsEndWithTheirContext(e *election) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if _, err := e.join("a").session.Read(ctx, leader.Request{Seq: 1}); err == nil {
		e.Fatal("a request with an ended context succeeded")
	}
}

func electorsHandOver(e *election) {
	first := e.join("first")
	first.request.Standing = false
	first.take(firstToken)
	first.release(firstToken, "") // spares the wait of a first election

	interval := time.Second
	if e.backend.PollsOnly {
		interval /= 10
	}
	electors := map[string]*leader.Elector{}
	for _, id := range []string{"a", "b", "c"} {
		// With this TTL, only handovers can change the leader in time.
		el, err := leader.New(e.open(), e.name, leader.WithID(id), leader.WithTTL(2*longTTL),
			leader.WithRenewInterval(interval), leader.WithLogger(slog.New(slog.DiscardHandler)))
		e.must(err)
		e.must(el.Start())
		e.Cleanup(func() { e.must(el.Stop(context.Background())) })
		electors[id] = el
	}
	var last leader.Info
	for round := 0; len(electors) > 0; round++ {
		var info leader.Info
		e.eventually("all to agree on the next leader", func() bool {
			info = leader.Info{}
			for _, el := range electors {
				seen, _ := el.Leader()
				if seen.Token <= last.Token || info.Token != 0 && seen != info {
					return false
				}
				info = seen
			}
			return true
		})
		if info.ID == last.ID {
			e.Fatalf("%s leads again, although others were in line", info.ID)
		}
		last = info
		// A candidate may hear of the leader before it has taken its place.
		e.eventually("the others to stand in line", func() bool {
			line, _ := electors[info.ID].Candidates(e.Context())
			return electors[info.ID].IsLeader() && len(line) == len(electors)-1
		})
		if round < 4 {
			e.must(electors[info.ID].Resign(e.Context()))
		} else {
			e.must(electors[info.ID].Stop(e.Context()))
			delete(electors, info.ID)
		}
	}
}
