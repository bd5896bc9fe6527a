package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/seccomp"
)

// UnfitError means that nothing could be confined on this host as it is, so that starting again is no use.
type UnfitError struct{ error }

func (e UnfitError) Unwrap() error { return e.error }

// shortages pass with time.
var shortages = []error{
	unix.ENOMEM, unix.EAGAIN, unix.EMFILE, unix.ENFILE, unix.ENOSPC, unix.EDQUOT, unix.EBUSY, unix.EINTR,
}

func isShortage(err error) bool {
	return slices.ContainsFunc(shortages, func(shortage error) bool { return errors.Is(err, shortage) })
}

// unfit marks the failure of something that every sandbox needs.
func unfit(err error) error {
	if err == nil || isShortage(err) {
		return err
	}
	return UnfitError{err}
}

// checkHost finds what would make every start fail, and needs nothing set up.
func checkHost() error {
	status, err := proc.Read("/proc/self/status")
	if err != nil || len(proc.Status(status).IDs("NSpid")) > 1 {
		return errors.New("/proc is not that of agentd's pid namespace; mount one there, as unshare --mount-proc does")
	}
	if err := proc.Hold(); err != nil {
		return err
	}
	if _, err := namespace.Own(); err != nil {
		return fmt.Errorf("%w; the kernel needs every kind of namespace", err)
	}
	return seccomp.Probe()
}

const (
	// trialName names the cgroup and the folder of the daemon's own trials. No sandbox has such an id.
	trialName = "probe"
	nobody    = 65534
)

// tryBroker starts a broker for no processes, and waits until it has taken its identity and answers.
func (m *Manager) tryBroker() error {
	dir, group := m.folder.Sandbox(trialName), m.tree.Child(trialName)
	erase := func() error { return errors.Join(group.Kill(), group.Remove(), os.RemoveAll(dir)) }
	try := func() error {
		if err := errors.Join(erase(), os.Mkdir(dir, 0o700), group.Create()); err != nil {
			return err
		}
		who := broker.Identity{UID: nobody, GID: nobody, Own: m.brokerUID}
		starting, err := broker.Start(m.broker, dir, m.folder.Locks(), who, string(group), string(group), nil)
		if err != nil {
			return err
		}
		defer starting.Close()
		client, err := broker.Dial(dir, func(audit.Event) {})
		if err == nil {
			err = client.Sync()
		}
		if err == nil {
			err = client.CheckRevision()
		}
		if said := broker.LastWords(dir); err != nil && said != "" {
			return errors.New(said)
		}
		return err
	}
	err := try()
	if isShortage(err) { // a full disk must not keep sandboxes from being adopted
		slog.Warn("cannot try out the broker", "error", err)
	} else if err != nil {
		err = fmt.Errorf("the broker does not work here (%w); install the %s of this version beside agentd, "+
			"and leave agentd the capabilities that its unit lists", err, broker.Name)
		return errors.Join(unfit(err), erase())
	}
	return erase()
}
