package cgroup

import (
	"errors"
	"io/fs"
	"os"

	"github.com/agentd/agentd/internal/linux/proc"
)

// Values of oom_score_adj. At -1000 a helper could not be killed at all, and would wait for ever at a limit
// that nothing else can be killed for.
const lastVictim, firstVictim = "-999", "1000"

// SpareHelpers has the kernel kill a sandbox's own processes before its helpers, if they share a memory
// limit. The broker is larger than most commands, and the sandbox ends with it.
func (t Tree) SpareHelpers(work Group, helpers ...Group) error {
	for _, g := range helpers {
		pids, err := g.Processes()
		if err != nil {
			return err
		}
		if len(pids) == 0 || !t.hasOwnMemoryLimit(pids[0]) {
			continue
		}
		err = t.setOOMScore(g, lastVictim)
		if errors.Is(err, fs.ErrPermission) { // lowering it takes CAP_SYS_RESOURCE, which containers often lack
			return t.setOOMScore(work, firstVictim)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hasOwnMemoryLimit reports whether a process has a memory limit that the daemon is not under too.
func (t Tree) hasOwnMemoryLimit(pid int) bool {
	controller, limit := "", memoryMax
	if t.mounts[Memory] != "" {
		controller, limit = Memory, memoryV1
	}
	theirs, err := t.mounts.Of(pid)
	if err != nil {
		return false
	}
	own, _ := t.mounts.Of(os.Getpid()) // without an answer, every limit counts
	found := ceilings{}
	for _, g := range theirs[controller].lineage() {
		if !g.contains(own[controller]) {
			_ = found.read(g, limit.file) // it may not have the controller
		}
	}
	return len(found) > 0
}

// setOOMScore sets the oom_score_adj of a group's processes. Those that end meanwhile are passed over.
func (t Tree) setOOMScore(g Group, score string) error {
	pids, err := g.Processes()
	if err != nil {
		return err
	}
	for _, pid := range pids {
		file, err := os.OpenFile(proc.Path(pid, "oom_score_adj"), os.O_WRONLY, 0)
		if err != nil {
			continue
		}
		if proc.Cgroup(pid) == t.Name(g) { // otherwise another process has its number by now
			_, err = file.WriteString(score)
		}
		file.Close()
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}
