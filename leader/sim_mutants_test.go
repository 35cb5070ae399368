package leader_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

var (
	mutate      = flag.Bool("mutants", false, "run the simulation on each mutant, which takes minutes")
	mutantSeeds = flag.String("mutant-seeds", "1-100000", "the seeds of which one must fail on each mutant")
)

// A mutant is the source with one rule of the protocol, or one detail, taken out.
type mutant struct{ name, file, old, new string }

const (
	rulesFile   = "../internal/rules/rules.go"
	sessionFile = "kvstore/session.go"
	modelFile   = "sim_store_test.go" // for the parts of a rule that fall to the register
)

// The number is that of the rule in the package comment.
var mutants = []mutant{
	{"1 lease counts from the reply", "request.go", "	reqs.inFlight = false\n", "	reqs.inFlight = false\n	reqs.recent[r.Seq%remembered].leaseEnd = e.leaseFrom(now)\n"},
	{"1 no margin", "lease.go", "start.add(e.self.TTL - e.margin())", "start.add(e.self.TTL)"},
	{"1 wall clock ignored", "lease.go", "return start.add(", "start.wall += never; return start.add("},
	{"1 monotonic clock ignored", "lease.go", "return start.add(", "start.mono += never; return start.add("},
	{"1 IsLeader reads no clock", "elector.go", "t != nil && t.valid()", "t != nil"},
	{"1 Do reads no clock", "work.go", "!joins || !t.valid()", "!joins"},
	{"1 Err reads no clock", "work.go", "	w.term.valid()", ""},
	{"1 no timer ends the term", "term.go", "wait = min(wait, end.mono-now.mono, end.wall-now.wall)", ""},
	{"1 an ended term resumes", "lease.go", "e.view.Token > e.tokenFloor() &&", "e.view.Token >= e.tokenFloor() &&"},

	{"2 challenger waits less", "view.go", "		return v.TTL\n", "		return v.TTL * 9 / 10\n"},
	{"2 challenger waits its own TTL", "view.go", "		return v.TTL\n", "		return e.self.TTL\n"},
	{"2 challenger counts from its request", "request.go", "e.learn(now, reply,", "e.learn(r.sent, reply,"},
	{"2 a record with a lease needs only a short wait", "view.go", "case v.Seq != 0:", "case false:"},
	{"2 a record without a lease is waited out", "view.go", "case v.Seq != 0:", "case true:"},
	{"2 no compare-and-set", sessionFile, "rec.Version == version && ", ""},
	{"2 the register swaps blindly", modelFile, "old.Rev != was.rev ||", "old.Rev != was.rev && key.Kind != kvstore.Record ||"},
	{"2 a renewal keeps the version", modelFile, "		if v.link != nil &&", "		if w.Record.State == leader.Held && !w.Notify {\n data.rev = was.rev\n}\n		if v.link != nil &&"},
	{"2 versions repeat after a loss", modelFile, "		s.store.revs++\n", "		s.store.revs, _ = strconv.Atoi(was.rev)\n		s.store.revs++\n"},
	{"2 no polling", "campaign.go", "	next := e.requests.dueAt\n", "	next := e.requests.dueAt\n	if e.view.Version != \"\" {\n next = never\n}\n	e.view.leaderUntil = never\n"},

	{"3 a placeholder is free", "view.go", "		return e.longestTTL()\n", "		return 0\n"},
	{"3 a placeholder lasts one's own TTL", "view.go", "		return e.longestTTL()\n", "		return e.self.TTL\n"},
	{"3 a TTL is forgotten at once", "view.go", "now.mono-seenAt > ttl*3/2", "ttl != v.TTL"},
	{"3 a TTL is never forgotten", "view.go", "now.mono-seenAt > ttl*3/2", "false"},
	{"3 a release that met a placeholder is not tried again", "request.go", "reply.Once && t.hasLease(now)", "false"},
	{"3 a release that may have been repeated is tried again", "request.go", "reply.Once && t.hasLease(now)", "t.hasLease(now)"},
	{"3 a rollback goes unnoticed", "kvstore/record.go", " || stored.Epoch != e.Epoch", ""},
	{"3 the register ignores the epoch", modelFile, " || old.Epoch != srv.epoch", ""},
	{"3 a fallen token goes unnoticed", sessionFile, "rec.Token < r.Token", "false"},
	{"3 a conflict shows that nothing was written", sessionFile, "once && errors.Is(err, ErrNotWritten)", "true"},
	{"3 the caller's TTL is not passed on", rulesFile, "max(old.TTL, r.TTL)", "old.TTL"},
	{"3 the caller's token is not passed on", rulesFile, "max(old.Token, r.Token)", "old.Token"},
	{"3 the holder restores blindly", sessionFile, "rec.Version == version &&", "(rec.Version == version || r.Leading && rec.State == leader.Lost) &&"},
	{"3 a former holder restores", "campaign.go", "case v.State == Free || e.holds():", "case v.State == Free || e.holds() || v.State == Lost && v.Token == e.requests.claim.token:"},
	{"3 the holder does not restore", "view.go", " || r.State == Lost && r.Token <= t.token", ""},

	{"4 token ignores the time", "campaign.go", "e.view.Token+1, now.wall.Microseconds())", "e.view.Token+1)"},
	{"4 token is only the time", "campaign.go", "max(e.tokenFloor()+1, e.view.Token+1, now.wall.Microseconds())", "now.wall.Microseconds()"},
	{"4 tokens seen are not told", "request.go", "max(v.tokenFloor, v.Token),", "0,"},

	{"5 successor counts from its latest poll", "lease.go", "sent := e.requests.recent[e.view.Seq%remembered]", "sent := e.requests.recent[e.requests.seq%remembered]\n	sent.seq = e.view.Seq"},
	{"5 successor counts from a forgotten poll", "lease.go", " || sent.seq != e.view.Seq", ""},
	{"5 successor leads on a grant with Seq 0", "lease.go", "	sent := e.requests.recent[e.view.Seq%remembered]\n", "	if e.holds() && e.view.Seq == 0 {\n return e.leaseFrom(e.now()), true\n}\n	sent := e.requests.recent[e.view.Seq%remembered]\n"},
	{"5 successor renews too late", "lease.go", "e.requests.dueAt = min(e.requests.dueAt, ", "_ = min(e.requests.dueAt, "},
	{"5 announcements are ignored", "listener.go", "e.learn(now, s, false)", ""},
	{"5 a connected successor must write first", sessionFile, "; s.connected {", "; s.connected && false {"},
	{"5 every successor is handed a lease", sessionFile, "; s.connected {", "; true {"},
	{"5 a release names no successor", rulesFile, "	return line[i], true", "	return line[i], false"},
	{"5 priority is ignored", rulesFile, "cmp.Compare(b.Priority, a.Priority)", "cmp.Compare(0, 0)"},

	{"6 work is admitted during a drain", "work.go", "	if outer != nil {\n", "	if t == nil && e.term != nil && e.term.alive.Err() == nil {\n t, outer = e.term, &work{term: e.term}\n}\n	if outer != nil {\n"},
	{"6 loops are not cancelled first", "loop.go", "t.run(ctx, t.open,", "t.run(ctx, t.alive,"},
	{"6 Do is cancelled at once", "work.go", "t.run(ctx, t.alive,", "t.run(ctx, t.open,"},
	{"6 no renewal during a drain", "campaign.go", "case t != nil && t.active():", "case t != nil && t.admits():"},
	{"6 no drain timeout", "term.go", "now.mono + e.drainTimeout", "never"},
	{"6 release does not wait for work", "campaign.go", "t.graceful && t.drained():", "t.graceful:"},
	{"6 release does not wait for cancelled work", "campaign.go", "t.graceful && t.drained():", "t.graceful && (t.drained() || !t.active()):"},
	{"6 stands before lost work has returned", "campaign.go", "t.drained() && !t.graceful {", "!t.active() && !t.graceful {"},
	{"6 a lost lease drains", "term.go", "		t.loseLease(now, ReasonExpired)\n", "		e.stepDown(now, ReasonExpired)\n"},

	{"7 ownership goes by ID", "view.go", "e.view.Nonce == e.self.Nonce", "e.view.ID == e.self.ID"},
	{"7 the reply to a release ends any term", "request.go", " && t.token == r.handover.Token", ""},
	{"7 release ignores the token", rulesFile, " && rec.Token == h.Token", ""},
	{"7 release ignores the nonce and the token", rulesFile, " && rec.Nonce == c.Nonce && rec.Token == h.Token", ""},

	{"8 lease ignores the vote", "lease.go", "earlier(sent.leaseEnd, e.leaseFrom(e.clock.at(e.view.voted)))", "sent.leaseEnd"},
	{"8 lease ignores the request", "lease.go", "earlier(sent.leaseEnd, e.leaseFrom(e.clock.at(e.view.voted)))", "e.leaseFrom(e.clock.at(e.view.voted))"},
	{"8 a claim rests on an older vote", "view.go", ".mono < e.requests.claim.at", ".mono < -never"},
	{"8 a successor's token is later than the vote", "campaign.go", "now = earlier(now, e.clock.at(e.view.voted))", ""},

	{"crash detection: the holder ignores a cut", "listener.go", "end := now.add(cutGrace)", "end := now.add(never)"},
	{"crash detection: a cut spares requests under way", "listener.go", "sent.leaseEnd = earlier(sent.leaseEnd, end)", "_ = sent"},
	{"crash detection: no margin", "view.go", "now.mono+goneWait", "now.mono+cutNotice+cutGrace"},

	{"no pause after an error", "request.go", "now.mono + min(e.renewInterval, e.self.TTL/20)", "0"},
	{"no pause while the store evicts", "request.go", "r.losses > maxLosses", "false"},
	{"a crashed holder is named as leader", "view.go", "v.writtenAt+r.TTL", "now.mono+r.TTL"},
	{"a record of unknown age is fresh", "view.go", "case atMost < s.TTL:", "case true:"},
	{"a request times out on a slow link", "request.go", "min(c.self.TTL/3, 5*time.Second)", "c.self.TTL / 11"},
	{"a function that fails everywhere leaves no leader", "campaign.go", "case e.mayLead() && now.mono >= e.claimAt(now):", "case e.standing(now) && now.mono >= e.claimAt(now):"},
	{"a paused node leads", "campaign.go", "e.stopping || e.paused ||", "e.stopping ||"},
}

// TestMutants always checks that each patch still applies. With -mutants it builds one
// program that holds them all, runs the simulation on each, and fails unless that does.
func TestMutants(t *testing.T) {
	overlay := map[string]string{}
	for _, m := range mutants {
		if path, err := filepath.Abs(m.file); err != nil {
			t.Fatal(err)
		} else if overlay[path] == "" {
			overlay[path] = writeTemp(t, withMutants(t, m.file))
		}
	}
	if !*mutate || t.Failed() {
		return
	}
	config, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	testenv.Must(t, err)
	program := filepath.Join(t.TempDir(), "mutants")
	if out, err := exec.Command("go", "test", "-c", "-o", program, "-overlay", writeTemp(t, string(config)), "-vet=off").CombinedOutput(); err != nil {
		t.Fatalf("building the mutants: %v\n%s", err, out)
	}
	run := func(mutant, seeds string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), program, "-test.run", "^TestSimulation$", "-seeds", seeds)
		cmd.Env = append(os.Environ(), "MUTANT="+mutant)
		return cmd.CombinedOutput()
	}
	caught := regexp.MustCompile(`seed (\d+) failed: .*`)
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			out, err := run(m.name, *mutantSeeds)
			verdict := caught.FindStringSubmatch(string(out))
			if err == nil {
				t.Fatal("the mutant survived")
			} else if verdict == nil {
				t.Fatalf("the simulation did not run: %v\n%s", err, out)
			}
			t.Log(verdict[0])
			if _, err := run("", verdict[1]); err != nil {
				t.Error("that seed also fails without the mutant")
			}
		})
	}
}

// withMutants returns the source of a file in which each function that has mutants
// chooses among its bodies by the environment variable MUTANT.
func withMutants(t *testing.T, file string) string {
	data, err := os.ReadFile(file)
	testenv.Must(t, err)
	source := string(data)
	tree, err := parser.ParseFile(token.NewFileSet(), file, source, 0)
	testenv.Must(t, err)
	offset := func(p token.Pos) int { return int(p - tree.FileStart) }
	chosen := "mutantOf" + strings.TrimSuffix(filepath.Base(file), ".go")

	patched, fitted := source, map[string]int{}
	for _, decl := range slices.Backward(tree.Decls) {
		f, ok := decl.(*ast.FuncDecl)
		if !ok {
			continue
		}
		from, to := offset(f.Body.Lbrace)+1, offset(f.Body.Rbrace)
		body, cases := source[from:to], ""
		for _, m := range mutants {
			if m.file == file && strings.Contains(body, m.old) {
				fitted[m.name] += strings.Count(body, m.old)
				cases += fmt.Sprintf("case %q: %s\n", m.name, strings.Replace(body, m.old, m.new, 1))
			}
		}
		if cases != "" {
			patched = fmt.Sprintf("%s switch %s {\n%sdefault: %s\n}%s", patched[:from], chosen, cases, body, patched[to:])
		}
	}
	for _, m := range mutants {
		if m.file == file && fitted[m.name] != 1 {
			t.Errorf("the functions of %s have %q %d times: make the mutant %q fit the source again", file, m.old, fitted[m.name], m.name)
		}
	}
	at := offset(tree.Name.End())
	return fmt.Sprintf("%s; import env \"os\"%s\nvar %s = env.Getenv(\"MUTANT\")\n", patched[:at], patched[at:], chosen)
}

func writeTemp(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "file")
	testenv.Must(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}
