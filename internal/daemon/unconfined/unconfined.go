// Package unconfined deals with the listed agents that are executed outside every sandbox. The kernel finds and stops
// them. This records that, counts it, and tells the person.
package unconfined

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/linux/notice"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// maxAge is how long after an exec its terminal is still taken to have the same person at it.
const maxAge = 5 * time.Second

// Class is what executions are counted by.
type Class struct {
	// Command is the config's. It is empty for an entry that has been removed since.
	Command string
	Verdict audit.Verdict
}

// Watch keeps what the kernel reports until it has a list. Its zero value is ready for that.
type Watch struct {
	mu     sync.Mutex
	agents *policy.Agents
	record func(audit.Event)
	early  []bpf.Event
	counts map[Class]uint64
}

// Start names the list that the kernel has now, and where events go.
func (w *Watch) Start(agents *policy.Agents, record func(audit.Event)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.agents, w.record = agents, record
	if w.counts == nil {
		w.counts = map[Class]uint64{}
	}
	for _, agent := range agents.List { // a counter that appears at 1 has no rate
		w.counts[Class{agent.Command, verdictOn(agent.Refused)}] += 0
	}
	for _, e := range w.early {
		w.report(e)
	}
	w.early = nil
}

// Counts returns the executions since the daemon's start, with those that it found waiting.
func (w *Watch) Counts() map[Class]uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.counts)
}

// Report takes an event for which [bpf.Event.IsUnconfined] holds. It never waits.
func (w *Watch) Report(e bpf.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.agents == nil {
		w.early = append(w.early, e)
		return
	}
	w.report(e)
}

func (w *Watch) report(e bpf.Event) {
	typed := strings.TrimSuffix(e.Data, "\x00")
	agent, listed := w.agents.Find(e.Path, typed)
	if !listed { // a script, whose interpreter is what is listed
		agent, listed = w.agents.Find(e.Exe, typed)
	}
	facts := audit.Facts{
		Kind: audit.Process, Op: audit.OpUnconfined, Verdict: verdictOn(!e.Allowed), Target: e.Path,
		Detail: "executed as " + typed, Rule: "agents",
		Reason: "It is meant to run only in a sandbox. Start it with: " + remedy(agent, typed),
	}
	if listed {
		facts.Rule = "agents[" + agent.Command + "]"
	}
	w.counts[Class{agent.Command, facts.Verdict}]++
	w.record(events.FromKernel(e, facts, "exec"))
	if output, has := e.Output(); has && !e.Allowed && time.Since(e.Time) < maxAge {
		terminal := notice.Terminal{Path: output.Path, Owner: output.Owner, FileSystem: output.FileSystem}
		terminal.Write(fmt.Sprintf("%s was stopped, since this host lets it run only in a sandbox. Type instead: %s",
			shown(typed), remedy(agent, typed)))
	}
}

func verdictOn(refused bool) audit.Verdict {
	if refused {
		return audit.Deny
	}
	return audit.Allow
}

// remedy returns the command that runs the program confined.
func remedy(agent policy.Agent, typed string) string {
	for _, name := range []string{path.Base(agent.Command), path.Base(typed)} {
		if slices.Contains(policy.AgentProfiles, name) {
			return "agentctl " + name
		}
	}
	return "agentctl run -- " + shown(typed)
}

func shown(typed string) string { return text.Command([]string{text.Clip(typed, 256)}) }
