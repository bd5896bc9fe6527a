package cgroup

import (
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/agentd/agentd/internal/linux/proc"
)

var (
	inTree = regexp.MustCompile(`/agentd-[0-9a-f]{12}(\.slice)?/`)
	// nested matches what [Tree.Nested] returns.
	nested = regexp.MustCompile(`/agentd-[0-9a-f]{12}\.([a-z2-7]{10})(/|$)`)
)

// Nested returns the work group of a sandbox that lies in the group of its container. There the container's runtime
// still counts, limits, freezes and kills its processes.
func (t Tree) Nested(container Group, id string) Group { return container.Child(t.Label() + "." + id) }

// Confined reports whether a process is in a sandbox, or is the broker of one, of any agentd.
func Confined(pid int) (bool, error) {
	groups, err := proc.Cgroups(pid)
	return isSandboxed(groups[""]), err
}

func isSandboxed(name string) bool { return inTree.MatchString(name) || nested.MatchString(name) }

// OwnSandbox returns the id of the sandbox that this process is in, or "".
func OwnSandbox() string {
	name := proc.Cgroup(os.Getpid())
	if found := nested.FindStringSubmatch(name); found != nil {
		return found[1]
	}
	if !inTree.MatchString(name) {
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

// Holds reports whether a group lies in the tree.
func (t Tree) Holds(g Group) bool { return t.contains(g) }
