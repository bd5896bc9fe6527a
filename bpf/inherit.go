package bpf

import (
	"errors"

	"github.com/cilium/ebpf"
)

// inherit learns which entries an earlier daemon left, so that each can be removed in its time.
func (k *Kernel) inherit() error {
	k.inherited = map[uint64]*Sandbox{}
	owner := func(id uint64) *Sandbox {
		k.inherited[id] = k.claim(id)
		return k.inherited[id]
	}
	set := func(id uint64) *ruleSet {
		s := owner(id &^ secondSet)
		if s.rules.id == id {
			return s.rules
		}
		return s.spare
	}
	used := map[uint64]bool{}
	return errors.Join(
		each(k.maps.Members, func(cgroup uint64, m netMember) {
			s := owner(m.Sandbox)
			if s.cgroups = append(s.cgroups, cgroup); m.Table != 0 {
				s.table, used[m.Table] = m.Table, true
			}
		}),
		each(k.tables, func(id uint64, _ uint32) {
			if s := k.inherited[id>>1]; s != nil && id == execTableOf(s.id) {
				s.execTable = id
			} else if !used[id] {
				k.dropTable(id)
			}
		}),
		each(k.maps.Flipped, func(id uint64, _ bool) {
			s := owner(id)
			s.rules, s.spare = s.spare, s.rules
		}),
		each(k.maps.Ranges, func(key netRangeKey, group netGroup) { set(key.Rules).ranges[key] = group }),
		each(k.maps.Hosts, func(key netHostKey, group netGroup) { set(key.Rules).hosts[key] = group }),
		each(k.maps.Ports, func(key netPortKey, verdict uint8) {
			if r, addr := set(key.Rules), key.Group.Address.addr(); key.Group.Bits == resolvedGroup {
				r.open[addr] = append(r.open[addr], key)
			} else {
				r.ports[key] = verdict
			}
		}))
}

func each[K, V comparable](m *ebpf.Map, do func(K, V)) error {
	var key K
	var value V
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		do(key, value)
	}
	return entries.Err()
}

// Sweep removes what an earlier daemon left for sandboxes that have not been added again, unless
// keep says that their cgroup still exists. No program can be loaded afterwards.
func (k *Kernel) Sweep(keep func(cgroup uint64) bool) error {
	k.mu.Lock()
	left := k.inherited
	k.inherited, k.types = nil, nil
	k.mu.Unlock()
	err := k.watch(0)
	for _, s := range left {
		if !keep(s.id) {
			err = errors.Join(err, s.Remove())
		}
	}
	return err
}
