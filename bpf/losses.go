package bpf

import (
	"errors"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/bpf/obj"
)

// NoCgroup stands for the sandbox of lost events that the kernel could not count as anyone's.
const NoCgroup = 0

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
	l.reportUnowned()
	counts := map[uint64]uint64{}
	_ = each(l.maps.Losses, func(cgroup, count uint64) { counts[cgroup] = count })
	for cgroup, count := range counts {
		l.reportSandbox(cgroup, count)
		var member obj.NetMember
		if errors.Is(l.maps.Members.Lookup(cgroup, &member), ebpf.ErrKeyNotExist) {
			l.erase(cgroup)
		}
	}
}

func (l *lossCounts) reportSandbox(cgroup, count uint64) {
	var reported uint64
	err := l.maps.LossesReported.Lookup(cgroup, &reported)
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) || count <= reported {
		return
	}
	if l.maps.LossesReported.Put(cgroup, count) == nil {
		l.tell(cgroup, count-reported)
	}
}

func (l *lossCounts) reportUnowned() {
	const countEntry, reportedEntry = uint32(0), uint32(1)
	var count, reported uint64
	err := errors.Join(l.maps.Lost.Lookup(countEntry, &count), l.maps.Lost.Lookup(reportedEntry, &reported))
	if err != nil || count <= reported {
		return
	}
	if l.maps.Lost.Put(reportedEntry, count) == nil {
		l.tell(NoCgroup, count-reported)
	}
}

func (l *lossCounts) forget(cgroup uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.erase(cgroup)
}

func (l *lossCounts) erase(cgroup uint64) {
	// Most sandboxes have no entries.
	_ = l.maps.Losses.Delete(cgroup)
	_ = l.maps.LossesReported.Delete(cgroup)
}
