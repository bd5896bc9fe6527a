package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/hosttool"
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

// Tools describes the sandbox's tools.
func (s *Sandbox) Tools() []api.Tool {
	tools, list := s.policy().Tools, []api.Tool{}
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		t := tools[name]
		list = append(list, api.Tool{
			Name: name, Description: t.Description, Args: append([]string{}, t.Args...),
			Seconds: t.Timeout.Seconds(), MaxLines: t.MaxLines, MaxBytes: t.MaxBytes, Ask: t.Ask,
		})
	}
	return list
}

// Call judges a call, and if it is allowed calls started and runs it. It ends with ctx, and with the sandbox.
func (s *Sandbox) Call(ctx context.Context, name string, args []string, started func()) (api.Called, error) {
	p := s.policy()
	t, declared := p.Tools[name]
	e := audit.Event{Facts: audit.Facts{
		Kind: audit.Tool, Op: string(policy.Call), Verdict: audit.Deny, Layer: "daemon",
		Target: text.Clip(name, maxGroupTarget), Detail: quote(secret.MaskArgs(append([]string{name}, args...))[1:]), Rule: "tools[" + name + "]",
	}}
	call := name + " " + quote(args)
	digest := fmt.Sprintf("%s %x", name, sha256.Sum256([]byte(s.ID+call))) // arguments may hold secrets, and approvals are stored
	line, unfit := t.Expand(args)
	running := s.calls.Add(1)
	defer s.calls.Add(-1)
	switch waits := p.ToolWaits(digest); {
	case !declared:
		e.Rule, e.Reason = "tools", "The policy declares no such tool; agentctl call lists those that it does."
	case unfit != nil:
		e.Reason = fmt.Sprintf("The tool does not take this: %v.", unfit)
	case waits && (len(call) > maxAsked || !utf8.ValidString(call)):
		e.Reason = "The tool needs approval, and this call is too long for a person to read, or is not text."
	case waits:
		e.Reason = "The tool needs approval for each different call."
		shown := name + " " + e.Detail
		s.raiseFor(&e, request{Ask: policy.Ask{Op: policy.Call, Target: digest}, Shown: shown, Masked: shown != call, whole: call})
	case running > maxCalls:
		e.Reason = fmt.Sprintf("%d calls are running already; this one can be made again when one has ended.", maxCalls)
	default:
		e.Verdict = audit.Allow
	}
	if s.add(e); e.Verdict == audit.Deny {
		return api.Called{}, api.Forbidden.Errorf("%s: %s", e.Target, e.Reason)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	started()
	done := hosttool.Run(ctx, t, line, s.User, s.m.calls)
	if done.Status != 0 || len(done.Notes) > 0 {
		e.Op, e.Verdict, e.Reason = "exit", audit.Info, strings.Join(append([]string{fmt.Sprintf("Its status was %d.", done.Status)}, done.Notes...), " ")
		s.add(e)
	}
	return done, nil
}
