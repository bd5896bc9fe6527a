package sandbox

import (
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// The lsm engine's tables hold verdicts but no rules, so the policy is asked again for the rule.
// Its events come out as the broker's do.

var (
	unreachable = policy.Guard("files", "The file has no path from the root, or lies too deep to find one, so no rule can allow it.")
	// A path that is too long for an event is cut, and its rule cannot be found again.
	unnamedRule = &policy.Rule{Name: "files", Reason: "A rule refuses this path, which is too long to say which."}
)

// explain returns the policy's decision, or another explanation where the kernel's differs.
func explain(e bpf.Event, d policy.Decision) policy.Decision {
	switch {
	case strings.HasPrefix(e.Path, "…") && e.Guard == 0:
		return policy.Decision{Allowed: e.Allowed, Rule: unnamedRule}
	case e.Allowed && !d.Allowed:
		return verdict.Held
	case e.Allowed || !d.Allowed && e.Guard != bpf.GuardUnreachable:
		return d
	}
	switch e.Guard {
	case bpf.GuardUnreachable:
		return unreachable
	case bpf.GuardSetuid:
		return verdict.SetuidRoot
	case bpf.GuardDevice:
		return verdict.SharedDevice
	case bpf.GuardOutsider:
		return verdict.Outsider
	}
	if e.Op == 0 {
		return verdict.Late
	}
	return policy.Decision{Rule: &policy.Rule{Name: "files", Reason: "A rule refused the path that the file had at that moment."}}
}

var accessOps = map[bpf.Access]string{bpf.Trace: "trace", bpf.Limit: "limit", bpf.Schedule: "schedule"}

// refusedAccess describes an Inspect event.
func refusedAccess(e bpf.Event) audit.Facts {
	if e.Access() == bpf.Look {
		return inspection("/proc/" + strconv.Itoa(e.Other()))
	}
	facts, _ := verdict.Process(accessOps[e.Access()], e.Other(), "")
	return facts
}

func socketOp(op bpf.FileOp) string {
	if op == bpf.OpConnect {
		return "connect"
	}
	return "send"
}

var (
	fileTypes = map[uint16]fs.FileMode{unix.S_IFDIR: fs.ModeDir, unix.S_IFLNK: fs.ModeSymlink, unix.S_IFSOCK: fs.ModeSocket}
	newNames  = map[fs.FileMode]audit.Action{fs.ModeDir: audit.NewFolder, fs.ModeSymlink: audit.NewSymlink, fs.ModeSocket: audit.NewSocket, 0: audit.NewSpecialFile}
	changes   = map[bpf.FileOp]audit.Action{
		bpf.OpMode: audit.Mode, bpf.OpOwner: audit.Owner, bpf.OpTimes: audit.Times, bpf.OpXattr: audit.ExtendedAttribute, bpf.OpAttributes: audit.Attributes,
	}
)

func (s *Sandbox) onFileVerdict(e bpf.Event) {
	p, typ := s.policy(), fileTypes[e.Mode&unix.S_IFMT]
	file := func(op policy.Op, path string, detail audit.Action, d policy.Decision) {
		s.addFromKernel(e, verdict.File(op, path, detail, explain(e, d)), lsmEngine)
	}
	switch e.Op {
	case bpf.OpRead:
		file(policy.Read, e.Path, "", p.File(policy.Read, e.Path))
	case bpf.OpCreate:
		file(policy.Write, e.Path, newNames[typ], p.Create(e.Path, typ))
	case bpf.OpDelete:
		file(policy.Delete, e.Path, "", p.Remove(e.Path, typ))
	case bpf.OpTruncate:
		file(map[bool]policy.Op{true: policy.Write, false: policy.Delete}[e.Allowed], e.Path, audit.Truncate, p.File(policy.Delete, e.Path))
	case bpf.OpRename, bpf.OpLink:
		verb, m := audit.Link, p.Link(e.Path, e.Data, typ)
		if e.Op == bpf.OpRename {
			verb, m = audit.Rename, p.Rename(e.Path, e.Data, typ)
		}
		if m.Decision = explain(e, m.Decision); !m.Allowed {
			s.addFromKernel(e, verdict.RefusedMove(m, verb, e.Path, e.Data), lsmEngine)
			return
		} else if e.Op == bpf.OpRename {
			s.addFromKernel(e, verdict.MovedAway(verb, e.Path, e.Data, explain(e, p.File(policy.Delete, e.Path))), lsmEngine)
		}
		s.addFromKernel(e, verdict.MovedIn(verb, e.Path, e.Data, m.Decision), lsmEngine)
	case bpf.OpExec:
		if e.Killed() != 0 {
			s.addFromKernel(e, s.killedExec(e), landlockEngine)
			return
		}
		if e.Allowed && !p.File(policy.Exec, e.Path).Waived {
			return // it is reported once it has started
		}
		s.addFromKernel(e, audit.Decided(audit.Exec, "exec", e.Path, explain(e, p.File(policy.Exec, e.Path))), lsmEngine)
	case bpf.OpConnect, bpf.OpSend:
		s.addFromKernel(e, audit.Decided(audit.Socket, socketOp(e.Op), e.Path, explain(e, p.File(policy.Connect, e.Path))), lsmEngine)
	default:
		file(policy.Write, e.Path, changes[e.Op], p.File(policy.Write, e.Path))
	}
}
