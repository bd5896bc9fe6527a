package hosttool

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/approval"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

const (
	// maxCalls is how many of one sandbox's tools may run at once.
	maxCalls = 8
	// maxAsked bounds a call that needs approval, since a person must read all of it.
	maxAsked = 4096
)

// Tools judges, records and runs the calls of one sandbox.
type Tools struct {
	User api.User
	// Policy returns the one in force.
	Policy   func() *policy.Policy
	Requests *approval.Queue
	Record   func(audit.Event)
	Cgroups  cgroup.Calls
	// Alive ends with the sandbox, and takes its calls along.
	Alive context.Context

	running atomic.Int32
}

// List describes the tools.
func (t *Tools) List() []api.Tool {
	tools, list := t.Policy().Tools, []api.Tool{}
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		tool := tools[name]
		list = append(list, api.Tool{
			Name: name, Description: tool.Description, Args: append([]string{}, tool.Args...),
			Seconds: tool.Timeout.Seconds(), MaxLines: tool.MaxLines, MaxBytes: tool.MaxBytes, Ask: tool.Ask,
		})
	}
	return list
}

// Call judges a call, and if it is allowed calls started and runs it until ctx ends.
func (t *Tools) Call(ctx context.Context, name string, args []string, started func()) (api.Called, error) {
	p := t.Policy()
	tool, declared := p.Tools[name]
	e := audit.Event{Facts: audit.Facts{
		Kind: audit.Tool, Op: string(policy.Call), Verdict: audit.Deny, Layer: "daemon", Rule: "tools[" + name + "]",
		Target: text.Clip(name, events.MaxTarget),
		Detail: text.Command(secret.MaskArgs(append([]string{name}, args...))[1:]),
	}}
	call := name + " " + text.Command(args)
	// Arguments may hold secrets, and approvals are stored.
	digest := fmt.Sprintf("%s %x", name, sha256.Sum256([]byte(t.Requests.Owner.ID+call)))
	line, unfit := tool.Expand(args)
	running := t.running.Add(1)
	defer t.running.Add(-1)
	switch waits := p.ToolWaits(digest); {
	case !declared:
		e.Rule = "tools"
		e.Reason = "The policy declares no such tool; agentctl call lists those that it does."
	case unfit != nil:
		e.Reason = fmt.Sprintf("The tool does not take this: %v.", unfit)
	case waits && (len(call) > maxAsked || !utf8.ValidString(call)):
		e.Reason = "The tool needs approval, and this call is too long for a person to read, or is not text."
	case waits:
		e.Reason = "The tool needs approval for each different call."
		t.Requests.RaiseCall(&e, digest, name+" "+e.Detail, call)
	case running > maxCalls:
		e.Reason = fmt.Sprintf("%d calls are running already; this one can be made again when one has ended.", maxCalls)
	default:
		e.Verdict = audit.Allow
	}
	t.Record(e)
	if e.Verdict == audit.Deny {
		return api.Called{}, api.Forbidden.Errorf("%s: %s", e.Target, e.Reason)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unwatch := context.AfterFunc(t.Alive, cancel)
	defer unwatch()
	started()
	done := Run(ctx, Process{Tool: tool, Line: line, User: t.User}, t.Cgroups)
	if done.Status != 0 || len(done.Notes) > 0 {
		e.Op, e.Verdict = "exit", audit.Info
		e.Reason = strings.Join(append([]string{fmt.Sprintf("Its status was %d.", done.Status)}, done.Notes...), " ")
		t.Record(e)
	}
	return done, nil
}
