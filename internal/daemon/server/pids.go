package server

import (
	"os"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
)

// withPID is withBody for a request that names a process. To a caller in another pid namespace the
// number means another process than it does here. Translating it would gain nothing: all that such a
// caller can name lies outside agentd's namespace, and so cannot be confined.
func withPID[In, Out any](s *Server, handle func(*request, In) (Out, error)) func(*request) error {
	serve := withBody(s, handle)
	return func(r *request) error {
		if !r.Context().Value(peerKey{}).(*peer).sharesPIDs() {
			return api.Forbidden.Errorf("the caller is in another pid namespace than agentd, " +
				"where process ids mean other processes; run an agentd beside it")
		}
		return serve(r)
	}
}

// sharesPIDs reports whether the process that connected is known to number processes as agentd does.
func (p *peer) sharesPIDs() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	ours, err := os.Stat("/proc/self/ns/pid")
	if err != nil {
		return false
	}
	theirs, err := os.Stat(proc.Path(int(p.cred.Pid), "ns/pid"))
	return err == nil && os.SameFile(ours, theirs) && p.process != nil && p.process.Alive()
}
