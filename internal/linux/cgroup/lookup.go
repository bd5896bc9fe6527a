package cgroup

import (
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/agentd/agentd/internal/linux/proc"
)

var sandboxed = regexp.MustCompile(`/agentd-[0-9a-f]{12}(\.slice)?/`)

// Confined reports whether a process is in a sandbox, or is the broker of one, of any agentd.
func Confined(pid int) (bool, error) {
	groups, err := proc.Cgroups(pid)
	return sandboxed.MatchString(groups[""]), err
}

// OwnSandbox returns the id of the sandbox that this process is in, or "".
func OwnSandbox() string {
	name := proc.Cgroup(os.Getpid())
	if !sandboxed.MatchString(name) {
		return ""
	}
	return sandboxID(path.Base(path.Dir(name)))
}

// Removed reports whether it is certain that no agentd's tree has the sandbox with this id.
func Removed(id string) bool {
	info, err := os.ReadFile("/proc/self/mountinfo")
	mount := Group(parseMounts(string(info))[""])
	if err != nil || mount == "" {
		return false
	}
	plain, _ := filepath.Glob(mount.File("agentd-*/" + id)) // an id has no special character
	scopes, _ := filepath.Glob(mount.File("agentd.slice/agentd-*.slice/" + scopePrefix + id + scopeSuffix))
	return len(plain)+len(scopes) == 0
}
