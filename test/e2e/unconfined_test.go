//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// madeUpName returns one that no other program on the host has, since the list holds for all of them.
func madeUpName() string { return "agent-" + strings.ToLower(rand.Text()[:12]) }

func (h *managedHost) watchesAgents() bool {
	pins, err := filepath.Glob(h.daemon.State + "/bpf/agents-*")
	h.Must(err)
	return len(pins) > 0
}

// runs reports whether a command gets as far as to make the file that it is given.
func (h *managedHost) runs(command string) bool {
	h.Helper()
	return h.Plain("rm -f made; ("+command+" made) 2>/dev/null || :; ls made 2>/dev/null || :") != ""
}

func TestListedAgentRunsOnlyInASandbox(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	h := newManagedHost(t, "127.0.7.6:9464")
	refused := madeUpName()
	recorded := madeUpName()
	byPath := madeUpName()
	deep := strings.Repeat("folder/", 60)
	names := strings.NewReplacer("NAME", refused, "DEEP", deep)
	h.Plain(names.Replace(`mkdir -p program script link agentd-shims DEEP NAME
cp /bin/touch program/NAME; cp /bin/touch plain; cp /bin/touch NAME/tool; cp /bin/touch NAME.old
printf '#!/bin/sh\n: >"$1"\n' >script/NAME; chmod +x script/NAME; cp script/NAME cli.sh; cp script/NAME agentd-shims
ln -s program/NAME to-program; ln -s script/NAME to-script; ln -s ../cli.sh link/NAME; ln -s $PWD/plain DEEP/NAME
cp plain ` + recorded + "; mkdir " + byPath + "; cp cli.sh " + byPath + "/2.1; ln -s " + byPath + "/2.1 current"))
	listed := []string{
		"program/" + refused, "script/" + refused, "./to-program", "./to-script", "link/" + refused, deep + refused,
		"PATH=$PWD/link:$PATH " + refused, "./current",
	}
	others := []string{
		"./plain", "./cli.sh", refused + "/tool", "./" + refused + ".old", "./" + recorded,
		"PATH=$PWD/agentd-shims:$PATH " + refused,
	}
	expect := func(commands []string, runs bool) {
		t.Helper()
		for _, command := range commands {
			if h.runs(command) != runs {
				t.Errorf("%q should run: %t", command, runs)
			}
		}
	}
	expect(listed, true)
	config := fmt.Sprintf(`agents: [{command: %s, unconfined: refuse}, {command: %s, unconfined: record},
  {command: "%s/%s", unconfined: refuse}]`, refused, recorded, h.Workspace, byPath)
	h.start(config)
	expect(listed, false)
	expect(others, true)
	h.Allowed("", strings.Join(listed, " made; ")+" made")
	h.OK(h.Ctl("run", "--", listed[0], "made"))
	if !h.AttachedShell("").Succeeds(listed[1] + " made") {
		t.Error("an attached shell was refused it")
	}

	terminal := startOnTTY(h.Case, h.Command("sh", "-c", "./to-script made; cat"))
	terminal.press("", "./to-script was stopped", "Type instead: agentctl run -- ./to-script")
	wantText(h.Case, h.scrape(), `agentd_unconfined_total{command="`+refused+`",verdict="deny"} 8`,
		`agentd_unconfined_total{command="`+recorded+`",verdict="allow"} 1`)

	h.daemon.Stop(syscall.SIGKILL)
	h.Plain("ln -s script/" + refused + " meanwhile")
	expect([]string{"./meanwhile"}, false)
	h.start(config)
	events := harness.Rows[audit.Event](h.root, "events", "--kind", "process", "--grep", "meanwhile")
	if len(events) != 1 {
		t.Fatalf("the events are %+v", events)
	}
	if e := events[0]; e.Op != audit.OpUnconfined || e.Verdict != audit.Deny || e.Rule != "agents["+refused+"]" ||
		e.Target != h.Workspace+"/script/"+refused || int(e.Process.UID) != h.UID || e.Count != 1 {
		t.Errorf("the event is %+v", e)
	}

	wantText(h.Case, h.reconfigure("agents: [{command: "+refused+"}]", "reload_failed").Reason, "unconfined: refuse")
	time.Sleep(time.Second) // a daemon drops the tables that it does not know after so long
	expect(listed[:1], false)
	h.reconfigure("", "reload")
	expect(listed[:1], true)
	if h.watchesAgents() {
		t.Error("the programs are attached with nothing listed")
	}
}

// BenchmarkExecBesideAgents reports the CPU time of an exec that is not listed, with a list as a ratio to without.
func BenchmarkExecBesideAgents(b *testing.B) {
	h := newManagedHost(b, "127.0.7.7:9464")
	h.start("")
	config := fmt.Sprintf("agents: [{command: %s, unconfined: refuse}, {command: /opt/%s, unconfined: record}]",
		madeUpName(), madeUpName())
	script := h.Write("script", "#!/bin/sh\n")
	h.Must(os.Chmod(script, 0o755))
	programs := map[string]string{"program": "/usr/bin/true", "script": script}
	ratios := map[string][]float64{}
	for listed := false; b.Loop(); listed = !listed {
		costs := map[bool]map[string]float64{}
		for _, with := range []bool{listed, !listed} {
			next := ""
			if with {
				next = config
			}
			h.reconfigure(next, "reload")
			costs[with] = map[string]float64{}
			for name, program := range programs {
				costs[with][name] = execCost(h.Case, program)
			}
		}
		for name := range programs {
			ratios[name] = append(ratios[name], costs[true][name]/costs[false][name])
		}
	}
	for name, list := range ratios {
		b.ReportMetric(medianOf(list), name+"-ratio")
	}
}

// execCost returns the median CPU time of a process that does nothing.
func execCost(c *harness.Case, program string) float64 {
	var costs []float64
	for range 200 {
		process, err := os.StartProcess(program, []string{program}, &os.ProcAttr{Env: []string{}})
		c.Must(err)
		state, err := process.Wait()
		c.Must(err)
		costs = append(costs, float64(state.SystemTime()+state.UserTime()))
	}
	return medianOf(costs)
}

func medianOf(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
