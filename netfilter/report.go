package netfilter

import (
	"encoding/binary"
	"time"
)

// Reporter is told of one sandbox's refused packets.
type Reporter struct {
	Refused func(Refusal)
	// Lost is told of those that could not be passed on.
	Lost func(count uint64)
}

// refusalCounts tells how many of a sandbox's refusals were lost. The socket that they arrive on only says how
// many it has dropped in all.
type refusalCounts struct {
	// happened is the kernel's count, as last read.
	happened uint64
	// reported counts those that were passed on, or reported as lost.
	reported uint64
}

// Sync returns when the refusals so far have been passed on. It is for a table that has been started.
func (t *Table) Sync() {
	if t.log == nil {
		return
	}
	t.reading.Lock()
	defer t.reading.Unlock()
	t.reportWaiting()
	if t.unexplained == 0 {
		return
	}
	// In this order, a refusal that has been counted and not passed on is one that was lost.
	t.readCounters()
	arrived := t.reportWaiting()
	t.reportLosses()
	// While refusals still arrive they hide some of the loss, and a later call finds it.
	if arrived == 0 && t.unexplained > 0 {
		t.config.Lost(t.unexplained)
		t.unexplained = 0
	}
}

// reportWaiting reports the refusals that are waiting, and returns their number.
func (t *Table) reportWaiting() (arrived int) {
	var strays uint64
	t.unexplained += t.log.read(func(mark uint32, r Refusal) {
		arrived++
		t.mu.Lock()
		s := t.sandboxes[mark]
		if s != nil {
			s.counts.reported++
		}
		t.mu.Unlock()
		if s == nil {
			strays++
			return
		}
		s.reporter.Refused(r)
	})
	if strays > 0 {
		t.config.Strays(strays)
	}
	return arrived
}

// readCounters may fail. The loss then stays unexplained.
func (t *Table) readCounters() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return
	}
	_ = t.conn.socket.SetReadDeadline(time.Now().Add(time.Minute)) // if it is closed, the read fails too
	elements, _ := t.conn.GetSetElements(t.marks)
	for _, e := range elements {
		if len(e.Val) != 4 || e.Counter == nil {
			continue
		}
		if s := t.sandboxes[binary.NativeEndian.Uint32(e.Val)]; s != nil {
			s.counts.happened = e.Counter.Packets
		}
	}
}

// reportLosses charges unexplained losses to the sandboxes that had more refusals than were passed on.
func (t *Table) reportLosses() {
	losses := map[*Sandbox]uint64{}
	t.mu.Lock()
	for _, s := range t.sandboxes {
		if s.counts.happened > s.counts.reported && t.unexplained > 0 {
			lost := min(s.counts.happened-s.counts.reported, t.unexplained)
			losses[s] = lost
			s.counts.reported += lost
			t.unexplained -= lost
		}
	}
	t.mu.Unlock()
	for s, lost := range losses {
		s.reporter.Lost(lost)
	}
}
