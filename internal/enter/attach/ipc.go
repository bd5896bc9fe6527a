package attach

import (
	"strings"

	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/sysv"
)

// madeIPC returns the IPC objects that count as a stopped tree's own. Nothing notes who made a POSIX message queue,
// so those are the ones that it has open. They look like files in the root folder, and the broker tells them apart.
func madeIPC(job *Job, targets []*target) broker.IPC {
	made := broker.IPC{Queues: map[string]uint64{}}
	tree := []int{job.PID}
	for _, t := range targets {
		tree = append(tree, t.PID)
		for _, f := range t.files {
			if onDisk(f.name) && strings.Count(f.name, "/") == 1 {
				made.Queues[f.name[1:]] = f.info.Number("ino", 10)
			}
		}
	}
	made.Objects = sysv.MadeBy(job.Owner.UID, tree)
	return made
}
