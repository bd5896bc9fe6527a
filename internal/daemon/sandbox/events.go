package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

func (s *Sandbox) add(e audit.Event) {
	if e.Verdict == audit.Allow && !s.records(&e) {
		return
	}
	s.countWaived(&e)
	if e.Verdict == audit.Deny {
		s.raise(&e)
	}
	e.Sandbox = audit.Sandbox{ID: s.ID, Name: s.Name, UID: s.User.UID}
	s.tally.count(&e)
	s.m.Log.Add(e)
}

func (s *Sandbox) lifecycle(op, target, reason string) {
	e := audit.Event{Facts: audit.Facts{Kind: audit.Lifecycle, Op: op, Verdict: audit.Info, Target: target, Reason: reason}}
	if op == "start" {
		e.Time, e.Detail = s.Created, quote(s.Command)
	}
	s.add(e)
}

func (s *Sandbox) recordLookup(facts audit.Facts) {
	facts.Process.UID = s.User.UID
	s.add(audit.Event{Facts: facts})
}

func maskCommand(args []string) []string {
	const maxArgs, maxArg = 64, 1024
	masked := secret.MaskArgs(args[:min(len(args), maxArgs)])
	for i, arg := range masked {
		masked[i] = text.UTF8(text.Clip(arg, maxArg))
	}
	return masked
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./*-]+$`)

// quote joins arguments so that their bounds can be seen.
func quote(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; !plainWord.MatchString(arg) {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// onKernelEvent is called for all sandboxes' events in turn, so it must not wait for any one of them.
func (m *Manager) onKernelEvent(e bpf.Event) {
	if e.Type == bpf.Destroy {
		destroy(e)
		return
	}
	s := m.inCgroup(e.Cgroup)
	if s == nil {
		m.loseStrays(1)
		return
	}
	if !needsFiles(e) {
		s.recordKernelEvent(e)
	} else if !s.backlog.add(e, s.recordKernelEvent) {
		s.add(audit.Lost(1, "The sandbox's refusals came faster than their paths could be resolved."))
	}
}

// needsFiles reports whether recording an event may take a look at its file: to resolve the name of a failed
// open, or to learn whether a request to delete is for a folder.
func needsFiles(e bpf.Event) bool {
	return e.Type == bpf.Open || e.Type == bpf.File && !e.Allowed && (e.Op == bpf.OpDelete || e.Op == bpf.OpRename)
}

// flushKernelEvents returns when those that the sandbox has been handed are on their way to the log.
func (s *Sandbox) flushKernelEvents() {
	s.backlog.wait()
	s.unnamed.flush()
}

// recordKernelEvent adds what the kernel does not know: names, rules and reasons.
func (s *Sandbox) recordKernelEvent(e bpf.Event) {
	var facts audit.Facts
	layer := engineName(s.Plan.LSM)
	switch e.Type {
	case bpf.Connect:
		facts, layer = s.connection(e), "cgroup"
	case bpf.Name:
		facts, layer = s.stream(e), "cgroup"
	case bpf.Accept:
		d := policy.Decision{Allowed: e.Allowed, Waived: e.Allowed, Rule: notAPeer.Rule}
		facts, layer = audit.Decided(audit.Net, "accept", e.Peer.Addr().String(), d), "cgroup"
		facts.Detail = "to port " + strconv.Itoa(int(e.Peer.Port()))
	case bpf.Exec:
		facts = s.execution(e)
	case bpf.Landlock:
		facts, layer = s.refusedFile(e.Path, e.Rights()), landlockEngine
	case bpf.Open:
		facts, layer = s.failedOpen(e), landlockEngine
	case bpf.File:
		s.onFileVerdict(e)
	case bpf.Signal:
		facts, _ = verdict.Process("signal", e.Other(), verdict.SignalName(int(e.Peer.Port())))
		facts.Quiet = e.Quiet
	case bpf.Inspect:
		facts = refusedAccess(e)
	case bpf.Abstract:
		name := "@" + strings.TrimPrefix(e.Data, "\x00")
		facts = audit.Decided(audit.Socket, socketOp(e.Op), name, explain(e, s.policy().AbstractSocket(name)))
	}
	if facts.Kind != "" {
		s.addFromKernel(e, facts, layer)
	}
}

func (s *Sandbox) addFromKernel(e bpf.Event, facts audit.Facts, layer string) {
	if facts.Layer = layer; e.PID != 0 {
		facts.Process = audit.Actor{PID: int(e.PID), PPID: int(e.PPID), UID: e.UID, Exe: e.Exe}
	}
	s.add(audit.Event{Time: e.Time, Facts: facts})
}

// refusal explains something that Landlock has refused.
func refusal(d policy.Decision) policy.Decision {
	if d.Allowed {
		return verdict.Late
	}
	return d
}

func (s *Sandbox) refusedFile(path string, access uint64) audit.Facts {
	const reading = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	kind, op := audit.File, policy.Write
	switch {
	case access&unix.LANDLOCK_ACCESS_FS_EXECUTE != 0:
		kind, op = audit.Exec, policy.Exec
	case access&unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX != 0:
		kind, op = audit.Socket, policy.Connect
	case access&^reading == 0:
		op = policy.Read
	}
	return audit.Decided(kind, string(op), path, refusal(s.policy().File(op, path)))
}

// inspection is quiet, since listing processes asks this of each one.
func inspection(path string) audit.Facts {
	facts := audit.Decided(audit.Process, "inspect", path, verdict.Outsider)
	facts.Quiet = true
	return facts
}

var (
	ownRoot      = regexp.MustCompile(`^/+proc/(self|thread-self)/root/`)
	otherProcess = regexp.MustCompile(`^/proc/\d+/`)
)

// failedOpen works out whether an EACCES was Landlock's. The name is resolved after the fact, so
// a sandbox that changes its symlinks quickly can blur the event, though not the verdict.
func (s *Sandbox) failedOpen(e bpf.Event) (facts audit.Facts) {
	path, access := ownRoot.ReplaceAllString(e.Data, "/"), uint64(unix.LANDLOCK_ACCESS_FS_READ_FILE)
	if !strings.HasPrefix(path, "/") {
		path = e.Path + "/" + path
	}
	if e.IsExec() {
		if access = unix.LANDLOCK_ACCESS_FS_EXECUTE; s.Plan.TrapsExec(s.policy()) {
			return facts // the broker has reported it
		}
	}
	file, resolved := lookAtFiles(s, func() openedFile { return examine(path, e.IsExec()) })
	if !resolved {
		file = openedFile{path: filepath.Clean(path)}
	}
	path, missing, forbidden := file.path, file.missing, file.forbidden
	switch allowed := s.policy().File(policy.Read, path).Allowed; {
	case allowed && !s.Plan.LSM && otherProcess.MatchString(path):
		return inspection(path)
	case !allowed && s.Plan.TrapReads != "": // the broker has reported it
	case s.Plan.LSM && s.Plan.Granted(path): // the lsm engine has
	case os.IsPermission(missing), errors.Is(forbidden, unix.EACCES): // the file's mode refused it first
	case allowed && (missing != nil || strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/sys/")):
	case allowed && !resolved:
		s.add(audit.Lost(1, "An open was refused, and its file system was too slow to show why."))
	default:
		return s.refusedFile(path, access)
	}
	return facts
}

// openedFile is what a name leads to, with the errors of finding the file and of using it by its mode.
type openedFile struct {
	path               string
	missing, forbidden error
}

func examine(name string, isExec bool) openedFile {
	mode := uint32(unix.R_OK)
	if isExec {
		mode = unix.X_OK
	}
	file := openedFile{path: glob.Resolve(name)}
	_, file.missing = os.Lstat(file.path)
	file.forbidden = unix.Faccessat2(unix.AT_FDCWD, file.path, mode, unix.AT_EACCESS)
	return file
}
