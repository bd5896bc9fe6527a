package bpf

import (
	"errors"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/bpf/obj"
)

// NoCgroup stands for the sandbox of lost events that the kernel could not count as anyone's.
const NoCgroup = 0

// The entries of the map lost.
const unownedCount, unownedReported = uint32(0), uint32(1)

// lossCounts passes on the programs' counts of the events that the ring buffer could not take. What has been
// passed on is noted in the kernel too, so the next daemon goes on from there. A count that meets an error is
// passed on by the next report.
type lossCounts struct {
	tell func(cgroup, count uint64)

	mu   sync.Mutex
	maps *obj.NetMaps
}

func (l *lossCounts) report() {
	l.mu.Lock()
	defer l.mu.Unlock()
	var unowned uint64
	if l.maps.Lost.Lookup(unownedCount, &unowned) == nil {
		l.reportNew(NoCgroup, unowned, l.maps.Lost, unownedReported)
	}
	counts := map[uint64]uint64{}
	_ = each(l.maps.Losses, func(cgroup, count uint64) { counts[cgroup] = count })
	for cgroup, count := range counts {
		l.reportNew(cgroup, count, l.maps.LossesReported, cgroup)
		var member obj.NetMember
		if errors.Is(l.maps.Members.Lookup(cgroup, &member), ebpf.ErrKeyNotExist) {
			l.erase(cgroup)
		}
	}
}

// reportNew passes on what a count has grown by since the figure that notes holds under key.
func (l *lossCounts) reportNew(cgroup, count uint64, notes *ebpf.Map, key any) {
	var reported uint64
	if err := notes.Lookup(key, &reported); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return
	}
	if count > reported && notes.Put(key, count) == nil {
		l.tell(cgroup, count-reported)
	}
}

func (l *lossCounts) erase(cgroup uint64) {
	// Most sandboxes have no entries.
	_ = l.maps.Losses.Delete(cgroup)
	_ = l.maps.LossesReported.Delete(cgroup)
}
