//go:build e2e

package conformance

import (
	"net"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// Each operation goes through, and is recorded under the rule that refuses it without the flag.
func TestAuditOnly(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const policy = `files: {protect: [./kept], no_delete: [./data], deny: ["**/.env"]}
commands: {deny: [nproc, tool]}
syscalls: {deny: [uname]}`
	server, err := net.Listen("unix", "@audit/only")
	c.Must(err)
	defer server.Close()
	steps := []string{
		"cat ~/notes.txt", "echo >~/new.txt", "cat .env", "touch kept", "echo >data/a", "rm data/b", "nproc",
		"./tool", "uname", "curl -sS http://audited.test/", "curl -sS http://127.0.0.3:8080/",
		"curl -sS -m 0.2 --abstract-unix-socket audit/only http://x/ || test $? = 28",
	}
	c.Plain("mkdir data; touch .env kept data/a data/b; echo '#!/bin/sh' >tool; chmod +x tool")
	refusals := func(verdict audit.Verdict) map[string]string {
		rules := map[string]string{}
		for _, e := range harness.Rows[audit.Event](c, "events", "--sandbox", c.Sandbox, "--denied") {
			if e.Verdict == verdict && !e.Quiet {
				_, rules[string(e.Kind)+" "+e.Target], _ = strings.Cut(":"+e.Rule, c.Sandbox+".yaml")
			} else if !e.Quiet {
				t.Errorf("unexpected: %+v", e)
			}
		}
		return rules
	}
	c.Allowed(policy, "! { "+strings.Join(steps, "; }; ! { ")+"; }")
	denied := refusals(audit.Deny)
	r := c.Do(c.Confined(policy, strings.Join(steps, "; "), "--audit-only", "--fail-on-denial"))
	if r.Status != 0 || !strings.Contains(r.Err, "would have been refused") {
		t.Fatalf("%+v", r)
	}
	waived := refusals(audit.WouldDeny)
	for what, rule := range denied {
		if got, ok := waived[what]; !ok || got != rule {
			t.Errorf("%s was refused by %q, and recorded under %q (%t)", what, rule, got, ok)
		}
		delete(waived, what)
	}
	delete(waived, "net audited.test:80") // it never came to that
	if len(denied) < len(steps) || len(waived) > 0 {
		t.Errorf("refused: %v\nonly recorded: %v", denied, waived)
	}
	for _, e := range c.Events(audit.File, audit.Allow, "") {
		if e.Op == "read" {
			t.Fatalf("audit.allowed does not list read: %+v", e)
		}
	}
}
