package cgroup

import (
	"os"
	"path"

	"github.com/agentd/agentd/internal/proc"
)

// OwnSandbox returns the id of the sandbox that this process is in, or "".
func OwnSandbox() string {
	groups, _ := proc.Cgroups(os.Getpid())
	if !sandboxed.MatchString(groups[""]) {
		return ""
	}
	return sandboxID(path.Base(path.Dir(groups[""])))
}
