package store

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

const (
	maxFileSize = 16 << 20
	minSize     = 16 << 10
	// Records go a file at a time, so each holds at most this part of either bound.
	parts = 8
	// Allowed operations, and surplus records, stay in files that take up to this part of the size.
	tierParts = 4
	// noticeSize is left for the records that report a removal.
	noticeSize = 1 << 10
)

// Retention bounds the log by the size of its files and the age of their records. 0 is no bound.
type Retention struct {
	Size int64
	Age  time.Duration
}

// Retain sets the bounds, which hold from now on.
func (l *Log) Retain(r Retention) {
	if r.Size > 0 {
		r.Size = max(r.Size, minSize)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retention = r
	l.wakeWriter()
}

func (r Retention) fileSize() int64 {
	if r.Size <= 0 {
		return maxFileSize
	}
	return min(r.Size/parts, maxFileSize)
}

// spans reports whether a file begun at that time has had its share of the age.
func (r Retention) spans(begun time.Time) bool { return r.Age > 0 && time.Since(begun) > r.Age/parts }

func (s *store) nextExpiry() (at time.Time, ok bool) {
	if s.retention.Age <= 0 || len(s.segments) == 0 {
		return at, false
	}
	return s.segments[0].changed.Add(s.retention.Age), true
}

// maintain removes what is beyond the bounds, and writes the notices.
func (s *store) maintain() error {
	s.expireOld()
	// A file is gone after three steps. The limit is for a log so small that the records of them fill it.
	for range 3 * len(s.segments) {
		sizes := s.sizes()
		if s.retention.Size <= 0 || noticeSize+sizes[lasting]+sizes[surplus]+sizes[allowed] <= s.retention.Size {
			break
		}
		if err := s.shrink(sizes); err != nil {
			return fmt.Errorf("make room in the log: %w", err)
		}
	}
	return s.writeNotices()
}

// tierSizes has the bytes of the files by the highest tier that they keep.
type tierSizes [allowed + 1]int64

func (s *store) sizes() (sizes tierSizes) {
	for i := range s.segments {
		sizes[s.segments[i].keeps] += s.segments[i].size
	}
	return sizes
}

// shrink takes the highest tier from the oldest file that has it. The newest files keep each tier, however many
// lasting records there are.
func (s *store) shrink(sizes tierSizes) error {
	for _, tier := range []audit.Tier{allowed, surplus} {
		if sizes[tier] > s.retention.Size/tierParts {
			return s.pack(slices.IndexFunc(s.segments, func(g segment) bool { return g.keeps == tier }), tier-1)
		}
	}
	s.expire(1, s.forSize())
	return nil
}

func (s *store) forSize() string {
	return fmt.Sprintf("to keep the log within %d bytes", s.retention.Size)
}

func (s *store) expireOld() {
	if s.retention.Age <= 0 {
		return
	}
	n := 0
	for n < len(s.segments) && time.Since(s.segments[n].changed) >= s.retention.Age {
		n++
	}
	if n > 0 && n == len(s.segments) && s.segments[n-1].size == 0 {
		n-- // it waits for its first record
	}
	if n > 0 {
		s.expire(n, fmt.Sprintf("because they were older than %v", s.retention.Age))
	}
}

// expire removes the oldest n files.
func (s *store) expire(n int, why string) {
	if n == len(s.segments) && s.file != nil {
		s.seal()
	}
	s.moveStart(s.lastOf(n-1), why)
	s.commitNotices()
	s.replace(0, n)
}

// moveStart notes that no record up to through will be left.
func (s *store) moveStart(through uint64, why string) {
	s.addNotice(audit.OpExpire, span(s.segments[0].first, through), "These records were removed "+why+".")
	s.ledger.renew(through)
	s.removeDamaged(through)
}

// announce records that a segment is about to lose all but an extract. The record of a tier's removal is of that
// tier itself, since the next one says all that verify needs. So a flood leaves nothing behind that lasts.
func (s *store) announce(i int, keep audit.Tier, x extract) {
	if !x.thinned {
		return
	}
	first, all := s.segments[i].first, span(s.segments[0].first, s.lastOf(i))
	if keep == lasting {
		s.addNotice(audit.OpExpireSurplus, all,
			"Of these records, those beyond a sandbox's share were removed "+s.forSize()+".")
	} else {
		s.addNotice(audit.OpExpireAllowed, all,
			"Of these records, the allowed operations were removed "+s.forSize()+".")
	}
	// The gap before the file grows, and the record that explains it must reach as far.
	if x.first > first && i == 0 {
		s.moveStart(x.first-1, s.forSize())
	} else if x.first > first && s.segments[i-1].keeps < keep {
		s.addNotice(audit.OpExpireSurplus, span(s.segments[0].first, x.first-1),
			"None of these records that are left is beyond a sandbox's share.")
	}
	s.commitNotices()
}

// commitNotices puts the records of a removal on the disk, so that no crash leaves it unexplained. On a full
// disk they have to wait for the room that it makes.
func (s *store) commitNotices() {
	if s.writeNotices() != nil {
		return
	}
	s.awaitSync()
	if err := s.file.Sync(); err != nil {
		slog.Error("a file of the audit log may not have reached the disk", "error", err)
	}
}

func (s *store) removeDamaged(through uint64) {
	entries, _ := os.ReadDir(s.dir) // the next removal tries again
	for _, e := range entries {
		if name, ok := strings.CutSuffix(e.Name(), extension+damaged); ok && name <= fmt.Sprintf("%020d", through) {
			_ = os.Remove(filepath.Join(s.dir, e.Name()))
		}
	}
}
