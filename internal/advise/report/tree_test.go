package report

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// reportOf takes events written as "PID PPID EXE VERDICT KIND TARGET". An exec's arguments are "x".
func reportOf(t *testing.T, events ...string) *Report {
	r := new(Report)
	add(r, "a", audit.Lifecycle, audit.OpStart, audit.Info, "/w")
	for _, words := range events {
		e := audit.Event{Count: 1, Facts: audit.Facts{Sandbox: audit.Sandbox{ID: "a"}, Op: "op"}}
		p := &e.Process
		if _, err := fmt.Sscan(words, &p.PID, &p.PPID, &p.Exe, &e.Verdict, &e.Kind, &e.Target); err != nil {
			t.Fatal(err)
		}
		e.Detail = e.Target + " x"
		r.Add(&e)
	}
	return r
}

func treeOf(r *Report, format string) string {
	_, tree, _ := strings.Cut(r.Render(Formats[format]), "Tree of commands\n")
	return tree
}

func TestTree(t *testing.T) {
	r := reportOf(t,
		"2 1 sh allow exec sh",
		"3 2 cat deny file /key", // ahead of its exec
		"3 2 cat allow exec cat",
		"4 2 sh allow file /w/out", // a subshell
		"5 4 env allow exec env",
		"5 4 curl allow exec curl",
		"5 4 env allow net late.test:80", // behind the next exec
		"5 1 curl allow net ok.test:80",  // orphaned
		"6 2 sh deny exec sudo",
		"3 5 ls allow exec ls",   // the pid is used again
		"8 7 git allow exec git", // nothing is known of its parent
		"9 8 ssh would_deny net no.test:22",
		"0 0 - deny net 192.0.2.1",
	)
	const want = `- refused: op 192.0.2.1
- sh x (pid 2)
  - refused: op sudo
  - cat x (pid 3)
    - refused: op /key
  - env x (pid 5)
    - allowed: op late.test:80
    - curl x (pid 5)
      - allowed: op ok.test:80
      - ls x (pid 3)
- git x (pid 8)
  - ssh (pid 9)
    - would have been refused: op no.test:22
`
	if got := treeOf(r, "text"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got := treeOf(r, "markdown"); !strings.Contains(got, "\n    - `curl` (pid 5)\n") || strings.Contains(got, " x") {
		t.Errorf("Markdown must have the programs, and no argument:\n%s", got)
	}
	curl := r.ForPrograms().Sandboxes[0].Commands[3]
	if curl.ID != 4 || curl.Parent != 3 || curl.Command != "curl x" || curl.Connected[0].Target != "ok.test:80" {
		t.Errorf("got %+v", curl)
	}
}

func TestLargeTreeShowsWhatWasRefused(t *testing.T) {
	events := []string{"2 1 make allow exec make"}
	for pid := 3; pid < 20_000; pid++ {
		events = append(events, fmt.Sprint(pid, " 2 cc allow exec cc"))
	}
	events = append(events, "19999 2 cc deny file /key")
	for pid := 20_000; pid < 40_000; pid++ { // each starts the next
		events = append(events, fmt.Sprint(pid, pid-1, " sh allow exec sh"))
	}
	r := reportOf(t, append(events, "39999 39998 sh deny file /deep")...)
	got := treeOf(r, "text")
	const want = "  - cc x (pid 19999)\n    - refused: op /key\n    - and 20000 more commands, 1 refusal\n"
	if !strings.Contains(got, want) || strings.Count(got, "\n") > 40 {
		t.Error(got)
	}
	whole, err := json.Marshal(r.ForPrograms())
	if err != nil || !json.Valid(whole) || strings.Contains(string(whole), "null") ||
		!strings.Contains(string(whole), `{"id":39998,"parent":39997,"pid":39999,`) {
		t.Errorf("got %.500s, %v", whole, err)
	}
}

func TestEveryFieldOfAShippedRecordStaysText(t *testing.T) {
	const hostile = "\x1b\n::<b>"
	facts := audit.Facts{
		Sandbox: audit.Sandbox{ID: hostile, User: hostile, Container: hostile}, Kind: hostile, Op: hostile,
		Verdict: audit.Deny, Target: hostile, Process: audit.Actor{PID: 2, Exe: hostile}, Cause: hostile,
	}
	end := facts
	end.Kind, end.Op = audit.Lifecycle, audit.OpEnd
	end.Verdict = audit.Info
	for _, several := range []bool{false, true} {
		r := Report{Several: several}
		r.Add(&audit.Event{Host: hostile, Facts: facts, Count: 1})
		r.Add(&audit.Event{Host: hostile, Facts: end, Count: 1})
		for name, format := range Formats {
			page := r.Render(format)
			if strings.Contains(page, "\x1b") || strings.Contains(page, "\n::") || !strings.Contains(page, "End: ") ||
				name == "markdown" && strings.Count(page, "<b>") != strings.Count(page, "<b>`")+1 {
				t.Error(page)
			}
		}
	}
}

func TestANameMeansTheLastSandboxOnAnyHost(t *testing.T) {
	var r Report
	for i, second := range []int64{2, 3, 1} {
		facts := audit.Facts{Sandbox: audit.Sandbox{ID: fmt.Sprint(second)}, Kind: audit.Lifecycle, Op: audit.OpStart}
		r.Add(&audit.Event{Host: fmt.Sprint(i), Time: time.Unix(second, 0), Facts: facts})
	}
	if got := r.ForPrograms().Sandboxes; len(got) != 1 || got[0].ID != "3" {
		t.Errorf("got %+v", got)
	}
}
