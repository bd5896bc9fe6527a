package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/daemon/resolver"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/policy"
)

// containerInterval is how soon a sandbox follows a change of its container's addresses, hosts or name servers.
const containerInterval = 2 * time.Second

// Container is the place of a sandbox whose mounts are not the daemon's.
type Container struct {
	Spaces *namespace.Set
	// Network identifies its network namespace, and is 0 for the daemon's.
	Network uint64
	// Files are those that its user has there.
	Files *userfs.Files
}

// containerFiles is what a look into a container has found.
type containerFiles struct {
	resolvConf, hosts []byte
	terminals         uint64
	err               error
}

func readContainer() (found containerFiles) {
	var resolvErr, hostsErr error
	found.resolvConf, resolvErr = userfs.ReadSystemFile("/etc/resolv.conf")
	found.hosts, hostsErr = userfs.ReadSystemFile("/etc/hosts")
	found.err = errors.Join(resolvErr, hostsErr)
	var stat unix.Stat_t
	_ = unix.Stat(policy.TerminalFolder, &stat) // without it there are no terminals
	found.terminals = stat.Dev
	return found
}

// spaces returns the namespaces of the sandbox's container, or nil.
func (s *Sandbox) spaces() *namespace.Set {
	if s.container == nil {
		return nil
	}
	return s.container.Spaces
}

// lookAtContainer brings the resolver and the kernel up to date. After an error they keep what they had.
func (s *Sandbox) lookAtContainer() error {
	c := s.config.Container
	found, answered := userfs.Look(c.Files, readContainer)
	if !answered {
		return errors.New("the container's files do not answer")
	}
	if found.err != nil {
		return fmt.Errorf("in the container: %w", found.err)
	}
	s.container.SetFiles(found.resolvConf, found.hosts)
	described := bpf.Container{Terminals: found.terminals, OwnNetwork: c.Network != 0}
	if described.OwnNetwork {
		// Without them the sandbox reaches its own servers only over loopback.
		_ = c.Spaces.OnNetwork(func() error {
			described.Addresses = ownAddresses()
			return nil
		})
	}
	return s.config.Maps.SetContainer(described)
}

// ownAddresses returns those of the calling thread's network, but for loopback's.
func ownAddresses() (own []netip.Addr) {
	all, _ := net.InterfaceAddrs() // in doubt, the rules decide
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && !prefix.Addr().IsLoopback() {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

func newContainer(c *Container) *resolver.Container {
	if c == nil {
		return nil
	}
	described := &resolver.Container{Spaces: c.Spaces, Network: c.Network}
	described.SetFiles(nil, nil)
	return described
}

// ServeContainer answers the lookups of a sandbox in a container, and follows that, until stop is called. Before, they
// all fail.
func (s *Sandbox) ServeContainer() (stop func(), err error) {
	if s.container == nil {
		return func() {}, nil
	}
	if err := errors.Join(s.lookAtContainer(), s.names.FollowHosts()); err != nil {
		return nil, err
	}
	stopServing := func() {}
	if s.container.Network != 0 {
		if stopServing, err = s.host.resolver.ServeIn(s.container); err != nil {
			return nil, err
		}
	}
	stopped := make(chan struct{})
	go s.followContainer(stopped)
	return func() {
		close(stopped)
		stopServing()
	}, nil
}

func (s *Sandbox) followContainer(stopped <-chan struct{}) {
	for ticks := time.Tick(containerInterval); ; {
		select {
		case <-stopped:
			return
		case <-ticks:
			if s.lookAtContainer() == nil {
				_ = s.names.FollowHosts() // the next lookup tries again, and reports a failure
			}
		}
	}
}
