// Package resolver answers the DNS queries of every sandbox. It forwards only the names that a
// sandbox's policy allows, and opens their addresses to that sandbox before it replies.
package resolver

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/agentd/agentd/bpf"
)

// Resolver listens on loopback, on ports of the kernel's choosing.
type Resolver struct {
	kernel *bpf.Kernel
	find   func(cgroup uint64) *Client
	loops  []func() // for Serve to start
	// These say how this host resolves names.
	upstream watchedFile[upstream]
	hosts    watchedFile[hosts]

	mu       sync.Mutex
	clients  map[*Client]struct{}
	outposts map[uint64]*outpost
}

// newResolver takes the host's files from the folder etc.
func newResolver(etc string) *Resolver {
	return &Resolver{
		upstream: watchedFile[upstream]{path: etc + "/resolv.conf", parse: parseUpstream},
		hosts:    watchedFile[hosts]{path: etc + "/hosts", parse: parseHosts},
		clients:  map[*Client]struct{}{},
		outposts: map[uint64]*outpost{},
	}
}

// Listen opens a resolver's sockets. Queries wait there until Serve, by when find must return each
// sandbox's client.
func Listen(kernel *bpf.Kernel, find func(cgroup uint64) *Client) (*Resolver, error) {
	r := newResolver("/etc")
	r.kernel, r.find = kernel, find
	if err := r.listen(netip.AddrFrom4([4]byte{127, 0, 0, 1})); err != nil {
		return nil, fmt.Errorf("start the resolver (is the loopback interface up?): %w", err)
	}
	// Without IPv6, queries to IPv6 servers are refused.
	err := r.listen(netip.IPv6Loopback())
	if err != nil && !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
		return nil, fmt.Errorf("start the resolver: %w", err)
	}
	return r, nil
}

// Serve starts to answer, for as long as the daemon runs.
func (r *Resolver) Serve() {
	for _, loop := range r.loops {
		go loop()
	}
	// Programs read /etc/hosts themselves, so no query would tell of a change.
	go func() {
		err := watch(r.hosts.path, r.followHosts)
		slog.Warn("cannot watch /etc/hosts; a running sandbox will follow a change only at its next DNS query. "+
			"Raise fs.inotify.max_user_instances and max_user_watches", "error", err)
	}()
}

func (r *Resolver) followHosts() {
	r.mu.Lock()
	clients := slices.Collect(maps.Keys(r.clients))
	r.mu.Unlock()
	for _, c := range clients {
		if err := c.FollowHosts(); err != nil {
			slog.Error("cannot open the addresses in /etc/hosts", "error", err)
		}
	}
}

// Add starts to serve a sandbox. Even with an error it returns the client, to be closed.
func (r *Resolver) Add(config Config) (*Client, error) {
	c := &Client{resolver: r, gate: config.Gate, record: config.Record, quota: newQuota(), book: newBook()}
	c.settings = r
	if config.Container != nil {
		c.settings, c.network = config.Container, config.Container.Network
	}
	c.policy.Store(config.Policy)
	c.hosts.Store(&hosts{})
	c.store.dir = config.Dir
	if err := c.restore(config.Opened); err != nil {
		return c, fmt.Errorf("open the addresses that the sandbox has looked up: %w", err)
	}
	r.mu.Lock()
	r.clients[c] = struct{}{}
	r.mu.Unlock()
	if err := c.FollowHosts(); err != nil {
		return c, fmt.Errorf("open the addresses in /etc/hosts: %w", err)
	}
	return c, nil
}
