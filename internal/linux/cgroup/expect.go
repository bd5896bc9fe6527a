package cgroup

import "os"

// ExpectMoves moves the calling process to the group that it is in, which changes nothing. The first
// move on a host waits out an RCU grace period, some 10 ms, and those soon after it do not; so this can
// take the wait while other work goes on. No cgroup can be made or cloned into meanwhile. It lasts
// for another grace period, so a longer wait for the move needs several calls.
func (t Tree) ExpectMoves() {
	if own, err := t.Own(); err == nil {
		own.ExpectMoves()
	}
}

// ExpectMoves is [Tree.ExpectMoves] for a process that knows itself to be in g.
func (g Group) ExpectMoves() {
	_ = g.add(os.Getpid()) // only time depends on it
}
