package resolver

import (
	"net/netip"
	"sync"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// One sandbox's share of the resolver.
const (
	maxLookups     = 256
	maxConnections = 64
	maxNames       = 8192
)

type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }

// Client is a sandbox, as the resolver sees it.
type Client struct {
	policy               *policy.Policy
	open                 func(netip.Addr, []policy.Ports) error
	record               func(audit.Facts)
	lookups, connections slots

	mu           sync.Mutex
	names, older map[netip.Addr]string
}

// NewClient returns a client whose addresses are opened with open, and whose denials go to record.
func NewClient(p *policy.Policy, open func(netip.Addr, []policy.Ports) error, record func(audit.Facts)) *Client {
	return &Client{
		policy: p, open: open, record: record, names: map[netip.Addr]string{},
		lookups: make(slots, maxLookups), connections: make(slots, maxConnections),
	}
}

// admit opens an address that name resolved to, if the policy allows.
func (c *Client) admit(name string, addr netip.Addr) (policy.Decision, error) {
	addr = addr.Unmap()
	ports, d := c.policy.Admit(name, addr)
	if !d.Allowed {
		return d, nil
	}
	c.mu.Lock()
	if len(c.names) == maxNames {
		c.names, c.older = map[netip.Addr]string{}, c.names
	}
	c.names[addr] = name
	c.mu.Unlock()
	return d, c.open(addr, ports)
}

// NameOf returns the name that last resolved to addr for this sandbox, if any did.
func (c *Client) NameOf(addr netip.Addr) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name, ok := c.names[addr]; ok {
		return name
	}
	return c.older[addr]
}
