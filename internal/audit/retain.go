package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	maxFileSize = 16 << 20
	minSize     = 16 << 10
	// Files go whole, so each holds at most this part of either bound.
	parts = 8
	// noticeSize is left for the record that reports a removal.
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
	l.nudge()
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

// overdue returns how many of the oldest segments are beyond the bounds, and why.
func (s *store) overdue() (n int, why string) {
	total := int64(noticeSize)
	for _, g := range s.segments {
		total += g.size
	}
	for _, g := range s.segments {
		switch r := s.retention; {
		case g.size == 0 && n == len(s.segments)-1:
			return n, why
		case r.Size > 0 && total > r.Size:
			why = fmt.Sprintf("to keep the log within %d bytes", r.Size)
		case r.Age > 0 && time.Since(g.changed) >= r.Age:
			why = fmt.Sprintf("because they were older than %v", r.Age)
		default:
			return n, why
		}
		n, total = n+1, total-g.size
	}
	return n, why
}

// tidy writes what is owed, and removes what is beyond the bounds. The record of a removal goes
// first, so that no crash leaves one unexplained; but on a full disk it has to wait for the room.
func (s *store) tidy() error {
	n, why := s.overdue()
	if n == 0 {
		return s.settle()
	}
	through := s.used
	if n < len(s.segments) {
		through = s.segments[n].first - 1
	} else if s.file != nil {
		s.seal()
	}
	s.owe(opExpire, span(s.segments[0].first, through), "These records were removed "+why+".")
	_ = s.settle() // tried again below
	for _, g := range s.segments[:n] {
		if err := os.Remove(g.name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Error("cannot remove an old file of the audit log; the next start will try again", "error", err)
		}
	}
	s.segments = slices.Delete(s.segments, 0, n)
	s.publish(s.segments, s.last)
	s.removeDamaged(through)
	return s.settle()
}

func (s *store) removeDamaged(through uint64) {
	entries, _ := os.ReadDir(s.dir) // the next removal tries again
	for _, e := range entries {
		if name, ok := strings.CutSuffix(e.Name(), extension+damaged); ok && name <= fmt.Sprintf("%020d", through) {
			_ = os.Remove(filepath.Join(s.dir, e.Name()))
		}
	}
}
