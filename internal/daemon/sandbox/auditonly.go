package sandbox

import (
	"fmt"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// records reports whether an allowed operation belongs in the log. For an audit-only sandbox the
// kernel reports them all, since it does not know which would have been refused.
func (s *Sandbox) records(e *audit.Event) bool {
	op := policy.Connect
	switch {
	case e.Kind == audit.Socket && e.Target == api.OwnSocket(s.ID):
		return false
	case !s.policy().AuditOnly, e.Op == audit.OpRequest:
		return true
	case e.Kind == audit.File && e.Op == string(policy.Read):
		op = policy.Read
	case e.Kind == audit.File:
		op = policy.Write
	case e.Kind == audit.Exec:
		op = policy.Exec
	case e.Kind != audit.Net && e.Kind != audit.Socket:
		return true
	}
	return s.policy().Audits(op)
}

func (s *Sandbox) countWaived(e *audit.Event) {
	if e.Verdict == audit.WouldDeny && !e.Quiet {
		s.waived.Add(max(e.Count, 1))
	}
}

func (s *Sandbox) waivedNotes() []string {
	count := s.waived.Load()
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Without --audit-only, %d of its operations would have been refused. See: agentctl learn %s", count, s.ID)}
}
