package namespace

import (
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
)

// Processes lists those in a place's pid namespace, and not in one beneath it, by the caller's numbers.
func (p Place) Processes() (pids []int) {
	all, _ := proc.Numbers("/proc") // without it, nothing else would have worked
	for _, pid := range all {
		if number, err := numberOf(pid, "pid"); err == nil && number == p.PIDs {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Find returns the caller's number for the process that has this one in a place, or 0.
func (p Place) Find(number int) int {
	for _, pid := range p.Processes() {
		if status, _ := proc.ReadStatus(pid); status.Innermost("NSpid") == number {
			return pid
		}
	}
	return 0
}

// Docker, Podman, containerd and CRI-O all put a container's id in the name of its cgroup.
var runtimeID = text.LazyRegexp(`[/:-]([0-9a-f]{64})(?:$|[./])`)

func runtimeIDOf(pid int) string {
	groups, _ := proc.Cgroups(pid) // a process that has ended is noticed elsewhere
	for _, hierarchy := range []string{"", "pids"} {
		if found := runtimeID().FindStringSubmatch(groups[hierarchy]); found != nil {
			return found[1]
		}
	}
	return ""
}

// ContainerID names the container that a process with this place is in, or returns "" if the caller is in that too.
// A service that merely has mounts of its own, as under PrivateTmp=, is in none. Of nested containers it takes the
// outermost, whose name no process inside can choose.
func (p Place) ContainerID(pid int) string {
	own, _ := Own() // without it, every place is another
	if p.Mounts == own.Mounts {
		return ""
	}
	if id := runtimeIDOf(pid); id != "" && id != runtimeIDOf(os.Getpid()) {
		return id
	}
	if p.PIDs == own.PIDs && p.Root.isFolderOf(own.Root) {
		return ""
	}
	// The number of a namespace is soon given to another.
	started, _ := proc.Stat(p.Find(1), proc.StatStartTime)
	return fmt.Sprintf("mnt-%.6x", sha256.Sum256(fmt.Append(nil, proc.BootID(), p.Mounts, started)))
}
