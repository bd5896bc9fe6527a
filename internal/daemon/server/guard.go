package server

import (
	"net/http"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
)

// authority is who may call a route. Nothing inside a sandbox may call any.
type authority int

const (
	rootOnly authority = iota
	// anyUser routes act on, and show, only what is the caller's.
	anyUser
	// owner routes are for root and the user of the sandbox in their path.
	owner
	// recentOwner routes also answer for a sandbox that has just ended, with its summary.
	recentOwner
	// requestOwner routes are for root and the user of the sandbox that raised the request in their path.
	requestOwner
	// changesOwner routes are for root and the user of the draft or the checkpoint in their path.
	changesOwner
)

// finder looks among a caller's own sandboxes. Those of other users do not exist for it.
type finder interface {
	Find(c api.Caller, idOrName string) (*sandbox.Sandbox, error)
	FindRequest(c api.Caller, id string) (*sandbox.Sandbox, error)
	FindChanges(c api.Caller, id string) (api.Changes, error)
	Ended(c api.Caller, id string) (api.Summary, bool)
}

// guard stands before every route of the control socket.
type guard struct {
	sandboxes finder
	quotas    *quotas
	// confined reports whether a process is in a sandbox.
	confined func(pid int) (bool, error)
}

func (g guard) mux(routes []route) *http.ServeMux {
	mux := http.NewServeMux()
	for _, r := range routes {
		mux.Handle(r.pattern, handler(func(c *call) error { return g.serve(r, c) }))
	}
	return mux
}

// serve is the one place where authority is checked.
func (g guard) serve(r route, c *call) error {
	caller, err := g.identify(c.peer())
	if err != nil {
		return err
	}
	if err := g.quotas.admit(caller); err != nil {
		return err
	}
	c.caller = caller
	switch r.who {
	case rootOnly:
		if !caller.IsRoot() {
			return api.Forbidden.Errorf("only root may do this")
		}
	case owner, recentOwner:
		key := c.PathValue("sandbox")
		c.sandbox, err = g.sandboxes.Find(c.caller, key)
		if err != nil && r.who == recentOwner {
			if summary, ok := g.sandboxes.Ended(c.caller, key); ok {
				return c.reply(summary, nil)
			}
		}
	case requestOwner:
		c.sandbox, err = g.sandboxes.FindRequest(c.caller, c.PathValue("request"))
	case changesOwner:
		c.changes, err = g.sandboxes.FindChanges(c.caller, c.PathValue("sandbox"))
	case anyUser:
	}
	if err != nil {
		return err
	}
	return r.handle(c)
}

// identify is asked for each call, since a process can be confined after it has connected. The
// agent has its owner's uid, so the uid alone proves nothing.
func (g guard) identify(p *peer) (api.Caller, error) {
	confined, err := g.confined(int(p.cred.Pid))
	switch {
	case err != nil || !p.alive(): // in this order, so that the pid was still the peer's
		return api.Caller{}, api.Forbidden.Errorf(
			"agentd cannot see the process that connected; it has ended, or is in another pid namespace")
	case confined:
		return api.Caller{}, api.Forbidden.Errorf("nothing inside a sandbox may control agentd")
	}
	return api.NewCaller(int(p.cred.Pid), p.cred.Uid, p.cred.Gid), nil
}

// takesPID guards a call that names a process. To a caller in another pid namespace the
// number means another process than it does here. Translating it would gain nothing: all that such a
// caller can name lies outside agentd's namespace, and so cannot be confined.
func takesPID(next handler) handler {
	return func(c *call) error {
		if !c.peer().sharesPIDs() {
			return api.Forbidden.Errorf("the caller is in another pid namespace than agentd, " +
				"where process ids mean other processes; run an agentd beside it")
		}
		return next(c)
	}
}
