package events

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

var (
	guards = map[bpf.Guard]policy.Decision{
		bpf.GuardUnreachable: verdict.Unreachable,
		bpf.GuardSetuid:      verdict.SetuidRoot,
		bpf.GuardDevice:      verdict.SharedDevice,
		bpf.GuardOutsider:    verdict.Outsider,
		bpf.GuardOtherName:   verdict.OtherName,
		bpf.GuardUnjudged:    verdict.Unjudged,
		bpf.GuardTerminal:    policy.OthersTerminal,
	}
	// A path that is too long for an event is cut, and its rule cannot be found again.
	ruleOfCutPath  = &policy.Rule{Name: "files", Reason: "A rule refuses this path, which is too long to say which."}
	ruleOfPastPath = &policy.Rule{Name: "files", Reason: "A rule refused the path that the file had at that moment."}
)

// reconcile returns the policy's decision, or another explanation where the kernel's differs.
func reconcile(e bpf.Event, d policy.Decision) policy.Decision {
	switch {
	case e.PathCut && e.Guard == 0:
		return policy.Decision{Allowed: e.Allowed, Rule: ruleOfCutPath}
	case e.Allowed && !d.Allowed:
		return verdict.Held
	case e.Allowed || !d.Allowed && e.Guard != bpf.GuardUnreachable:
		return d
	}
	if guard, ok := guards[e.Guard]; ok {
		return guard
	}
	if e.Op == 0 {
		return verdict.Late
	}
	return policy.Decision{Rule: ruleOfPastPath}
}

func socketUse(e bpf.Event, name string, d policy.Decision) audit.Facts {
	op := audit.OpSend
	if e.Op == bpf.OpConnect {
		op = audit.OpConnect
	}
	return audit.Decided(audit.Socket, op, name, reconcile(e, d))
}

var (
	fileTypes = map[uint16]fs.FileMode{
		unix.S_IFDIR: fs.ModeDir, unix.S_IFLNK: fs.ModeSymlink, unix.S_IFSOCK: fs.ModeSocket,
	}
	creations = map[fs.FileMode]audit.Action{
		fs.ModeDir: audit.NewFolder, fs.ModeSymlink: audit.NewSymlink, fs.ModeSocket: audit.NewSocket,
		0: audit.NewSpecialFile,
	}
	changes = map[bpf.FileOp]audit.Action{
		bpf.OpMode: audit.Mode, bpf.OpOwner: audit.Owner, bpf.OpTimes: audit.Times,
		bpf.OpXattr: audit.ExtendedAttribute, bpf.OpAttributes: audit.Attributes,
	}
)

// fileVerdict describes a verdict of the lsm engine as the broker would.
func fileVerdict(e bpf.Event, p *policy.Policy) []audit.Facts {
	fileType := fileTypes[e.Mode&unix.S_IFMT]
	file := func(op policy.Op, action audit.Action, d policy.Decision) []audit.Facts {
		if e.Guard == bpf.GuardUnreachable && !e.Allowed && d.Allowed && !e.PathCut && p.OnOwnMount(e.Path) {
			return []audit.Facts{verdict.File(op, e.Path, action, verdict.Stray)}
		}
		return []audit.Facts{verdict.File(op, e.Path, action, reconcile(e, d))}
	}
	switch e.Op {
	case bpf.OpRead:
		if e.Guard == bpf.GuardNotPublic {
			return file(policy.Read, "", p.ReadPrivate(e.Path))
		}
		return file(policy.Read, "", p.File(policy.Read, e.Path))
	case bpf.OpCreate:
		return file(policy.Write, creations[fileType], p.Create(e.Path, fileType))
	case bpf.OpDelete:
		return file(policy.Delete, "", p.Remove(e.Path, fileType))
	case bpf.OpTruncate:
		if e.Allowed {
			return file(policy.Write, audit.Truncate, p.File(policy.Delete, e.Path))
		}
		return file(policy.Delete, audit.Truncate, p.File(policy.Delete, e.Path))
	case bpf.OpRename:
		return move(e, p, audit.Rename, p.Rename(e.Path, e.Data, fileType))
	case bpf.OpLink:
		return move(e, p, audit.Link, p.Link(e.Path, e.Data, fileType))
	case bpf.OpExec:
		d := p.File(policy.Exec, e.Path)
		if e.Allowed && !d.Waived { // it is reported once it has started
			return nil
		}
		return []audit.Facts{audit.Decided(audit.Exec, "exec", e.Path, reconcile(e, d))}
	case bpf.OpConnect, bpf.OpSend:
		return []audit.Facts{socketUse(e, e.Path, p.File(policy.Connect, e.Path))}
	}
	return file(policy.Write, changes[e.Op], p.File(policy.Write, e.Path))
}

func move(e bpf.Event, p *policy.Policy, action audit.Action, m policy.Move) (list []audit.Facts) {
	from, to := e.Path, e.Data
	m.Decision = reconcile(e, m.Decision)
	if !m.Allowed {
		return append(list, verdict.RefusedMove(m, action, from, to))
	}
	if action == audit.Rename {
		list = append(list, verdict.MovedAway(action, from, to, reconcile(e, p.File(policy.Delete, from))))
	}
	return append(list, verdict.MovedIn(action, from, to, m.Decision))
}
