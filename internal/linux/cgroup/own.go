package cgroup

import (
	"os"
	"path"
	"path/filepath"

	"github.com/agentd/agentd/internal/linux/proc"
)

// OwnSandbox returns the id of the sandbox that this process is in, or "".
func OwnSandbox() string {
	groups, _ := proc.Cgroups(os.Getpid())
	if !sandboxed.MatchString(groups[""]) {
		return ""
	}
	return sandboxID(path.Base(path.Dir(groups[""])))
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
