package events

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/view/mirror"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// refusedByLandlock describes a refusal of the rights in access.
func (t *Translator) refusedByLandlock(p *policy.Policy, path string, access uint64) audit.Facts {
	path = mirror.UsualPath(t.Plan.Spares, path)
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
	d := p.File(op, path)
	holds := func(folder string) bool { return glob.Within(path, folder) }
	switch {
	case d.Allowed && p.OnOwnMount(path):
		d = verdict.Stray
	case d.Allowed && slices.ContainsFunc(engine.Mirrored(&t.Plan, p), holds):
		d = verdict.Unmirrored
	case d.Allowed:
		d = verdict.Late
	}
	if kind == audit.File {
		return verdict.File(op, path, "", d)
	}
	return audit.Decided(kind, string(op), path, d)
}

// isIdleQuestion picks out what refuses nothing. At an open with O_CREAT, as of /dev/stdout by a shell, the kernel asks
// whether the file may be made before it has looked whether that exists. In /proc none can be made anyway.
func isIdleQuestion(folder string, access uint64) bool {
	return access == unix.LANDLOCK_ACCESS_FS_MAKE_REG && glob.Within(folder, "/proc")
}

var ownRoot = regexp.MustCompile(`^/+proc/(self|thread-self)/root/`)

// failedOpen is for kernels without Landlock's tracepoints, which show only that an open or an exec has failed with
// EACCES. It reports whether that was Landlock's doing. The name is resolved after the fact, so a sandbox that
// changes its symlinks quickly can blur the event, though not the verdict.
func (t *Translator) failedOpen(e bpf.Event, p *policy.Policy) (facts audit.Facts, ours bool) {
	name := ownRoot.ReplaceAllString(e.Data, "/")
	if !strings.HasPrefix(name, "/") {
		name = e.Path + "/" + name
	}
	access, mode := uint64(unix.LANDLOCK_ACCESS_FS_READ_FILE), uint32(unix.R_OK)
	if e.IsExec() {
		if t.Plan.TrapsExec(p) { // the broker has reported it
			return facts, false
		}
		access, mode = unix.LANDLOCK_ACCESS_FS_EXECUTE, unix.X_OK
	}
	file, resolved := look(t, func() openedFile { return examine(name, mode) })
	if !resolved {
		file = openedFile{path: filepath.Clean(name)}
	}
	allowed := p.File(policy.Read, file.path).Allowed
	isKernels := strings.HasPrefix(file.path, "/proc/") || strings.HasPrefix(file.path, "/sys/")
	switch by := t.Engine.Blame(&t.Plan, file.path, allowed); {
	case by == engine.ByProcessCheck:
		return inspection(file.path), true
	case by == engine.ByEngine:
	case os.IsPermission(file.missing), errors.Is(file.forbidden, unix.EACCES): // the file's mode refused it first
	case allowed && (file.missing != nil || isKernels):
	case allowed && !resolved:
		t.Recorder.Add(audit.Lost(1, "An open was refused, and its file system was too slow to show why."))
	default:
		return t.refusedByLandlock(p, file.path, access), true
	}
	return facts, false
}

// openedFile is what a name leads to, with the errors of finding the file and of using it by its mode.
type openedFile struct {
	path               string
	missing, forbidden error
}

func examine(name string, mode uint32) openedFile {
	file := openedFile{path: glob.Resolve(name)}
	_, file.missing = os.Lstat(file.path)
	file.forbidden = unix.Faccessat2(unix.AT_FDCWD, file.path, mode, unix.AT_EACCESS)
	return file
}
