package events

import (
	"os"
	"strconv"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

// Translator records what the kernel reports of one sandbox's files, commands, Unix sockets and dealings with other
// processes. The kernel's tables hold verdicts but no rules, so it asks the policy again. Package network does the
// same for connections.
type Translator struct {
	Recorder *Recorder
	Engine   engine.Engine
	Plan     broker.Plan
	Files    *userfs.Files

	backlog backlog
}

// Report is called for all sandboxes' events in turn, so it never waits.
func (t *Translator) Report(e bpf.Event) {
	if !needsFiles(e) {
		t.translate(e)
	} else if !t.backlog.add(e, t.translate) {
		t.Recorder.Add(audit.Lost(1, "The sandbox's refusals came faster than their paths could be resolved."))
	}
}

// Wait returns when the events that were reported so far have been recorded.
func (t *Translator) Wait() { t.backlog.wait() }

// needsFiles reports whether recording an event may take a look at its file: to resolve the name of a failed
// open, or to learn whether a request to delete is for a folder.
func needsFiles(e bpf.Event) bool {
	return e.Type == bpf.Open || e.Type == bpf.File && !e.Allowed && (e.Op == bpf.OpDelete || e.Op == bpf.OpRename)
}

// look does without the detail once events have had to wait too long for it.
func look[T any](t *Translator, work func() T) (seen T, ok bool) {
	if t.backlog.overdue() {
		return seen, false
	}
	return userfs.Look(t.Files, work)
}

// IsFolder says no in doubt.
func (t *Translator) IsFolder(path string) bool {
	folder, _ := look(t, func() bool {
		info, err := os.Lstat(path)
		return err == nil && info.IsDir()
	})
	return folder
}

var accessOps = map[bpf.Access]string{bpf.Trace: "trace", bpf.Limit: "limit", bpf.Schedule: "schedule"}

func (t *Translator) translate(e bpf.Event) {
	p := t.Recorder.policy()
	record := func(facts audit.Facts, by engine.Name) { t.Recorder.Add(FromKernel(e, facts, string(by))) }
	switch e.Type {
	case bpf.Exec:
		record(execution(e, p), t.Engine.Name())
	case bpf.Landlock:
		if !isIdleQuestion(e.Path, e.Rights()) {
			record(t.refusedByLandlock(p, e.Path, e.Rights()), engine.Landlock)
		}
	case bpf.Open:
		if facts, ours := t.failedOpen(e, p); ours {
			record(facts, engine.Landlock)
		}
	case bpf.File:
		if e.Op == bpf.OpExec && e.Killed() != 0 {
			record(killedExec(e, p), engine.Landlock)
			return
		}
		for _, facts := range fileVerdict(e, p) {
			record(facts, engine.LSM)
		}
	case bpf.Terminal:
		if facts, refused := othersTerminal(e, p); refused {
			record(facts, "cgroup")
		}
	case bpf.Signal:
		facts, _ := verdict.Process("signal", e.Other(), verdict.SignalName(int(e.Peer.Port())))
		facts.Quiet = e.Quiet
		record(facts, t.Engine.Name())
	case bpf.Inspect:
		if e.Access() == bpf.Look {
			record(inspection("/proc/"+strconv.Itoa(e.Other())), t.Engine.Name())
			return
		}
		facts, _ := verdict.Process(accessOps[e.Access()], e.Other(), "")
		record(facts, t.Engine.Name())
	case bpf.Abstract:
		name := "@" + strings.TrimPrefix(e.Data, "\x00")
		record(socketUse(e, name, p.AbstractSocket(name)), t.Engine.Name())
	}
}

// inspection is quiet, since listing processes asks this of each one.
func inspection(path string) audit.Facts {
	facts := audit.Decided(audit.Process, "inspect", path, verdict.Outsider)
	facts.Quiet = true
	return facts
}

// execution describes a program that has started.
func execution(e bpf.Event, p *policy.Policy) audit.Facts {
	args := strings.TrimSuffix(e.Data, "\x00")
	if e.DataCut { // the last word may be the start of a secret, too short to be recognised
		args = args[:strings.LastIndexAny(args, "\x00 ")+1] + "…"
	}
	d := p.File(policy.Exec, e.Exe)
	if d.Waived { // the engine has reported the rule
		d = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "--audit-only"}}
	} else if !d.Allowed { // a file in memory, or a rule that has changed since
		d = policy.Decision{Allowed: true, Rule: policy.Guard("landlock", "").Rule}
	}
	facts := audit.Decided(audit.Exec, "exec", e.Exe, d)
	facts.Detail = text.Command(secret.MaskArgs(strings.Split(args, "\x00")))
	return facts
}

var unjudged = policy.Guard("exec", "The kernel was too busy to judge this program, so it did not run. Try again.")

// killedExec describes a process that the kernel killed before its program's first instruction.
func killedExec(e bpf.Event, p *policy.Policy) audit.Facts {
	d := unjudged
	if e.Killed() == bpf.KillRefused {
		d = reconcile(e, p.File(policy.Exec, e.Path))
	}
	facts := audit.Decided(audit.Exec, "exec", e.Path, d)
	facts.Detail = "killed before it ran"
	return facts
}
