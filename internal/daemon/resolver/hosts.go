package resolver

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// hosts is /etc/hosts.
type hosts struct {
	names     []string // in the file's order
	addresses map[string][]netip.Addr
	byAddress map[netip.Addr][]string
}

func parseHosts(text []byte) *hosts {
	h := &hosts{addresses: map[string][]netip.Addr{}, byAddress: map[netip.Addr][]string{}}
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		addr, err := netip.ParseAddr(fields[0])
		addr = addr.WithZone("").Unmap()
		if err != nil || addr.IsUnspecified() {
			continue
		}
		for _, name := range fields[1:] {
			name = canonical(name)
			if h.addresses[name] == nil {
				h.names = append(h.names, name)
			}
			if !slices.Contains(h.addresses[name], addr) {
				h.addresses[name] = append(h.addresses[name], addr)
				h.byAddress[addr] = append(h.byAddress[addr], name)
			}
		}
	}
	return h
}

// answer is for clients that know only DNS. A name in the file has no addresses but those, of either
// family. It returns nil for a question that is not the file's.
func (h *hosts) answer(q question) *answer {
	addresses := h.addresses[q.name]
	if addresses == nil || q.qtype != dns.TypeA && q.qtype != dns.TypeAAAA {
		return nil
	}
	a := &answer{received: time.Now()}
	header := q.header(q.qtype)
	for _, addr := range addresses {
		if addr.Is4() && q.qtype == dns.TypeA {
			a.records = append(a.records, &dns.A{Hdr: header, A: addr.AsSlice()})
		} else if addr.Is6() && q.qtype == dns.TypeAAAA {
			a.records = append(a.records, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return a
}

// pins yields a pinned entry for each name and address.
func (h *hosts) pins(yield func(entry) bool) {
	closes := time.Now().Add(grace)
	for _, name := range h.names {
		for _, addr := range h.addresses[name] {
			if !yield(entry{Name: name, Addr: addr, Closes: closes, Pinned: true}) {
				return
			}
		}
	}
}

// FollowHosts opens the addresses that /etc/hosts gives to allowed names. Those that it no longer
// gives begin their grace.
func (c *Client) FollowHosts() (err error) {
	if c.hosts.Load() == c.settings.hostsFile() {
		return nil
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed {
		return nil
	}
	now := c.settings.hostsFile()
	for was := range c.hosts.Swap(now).pins {
		e := c.book.find(was.Name, was.Addr)
		if e != nil && e.Pinned && !slices.Contains(now.addresses[e.Name], e.Addr) {
			was.Pinned, was.ports = false, e.ports
			c.edit(func() { c.book.put(was) })
			c.sweepBy(was.Closes)
			c.saveSoon()
		}
	}
	for e := range now.pins {
		_, failure := c.admitLocked(e)
		err = errors.Join(err, failure)
	}
	return err
}
