package cgroup

import "strconv"

// ExpectMoves moves a process that is in the group already, which changes nothing. The first move
// on a host waits out an RCU grace period, and those soon after it do not; so this can take the wait
// while other work goes on.
func (g Group) ExpectMoves(member int) {
	_ = g.set("cgroup.procs", strconv.Itoa(member)) // only time depends on it
}
