package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// damaged ends the name of a file that keeps what was cut from the log, if that held whole lines.
const damaged = ".damaged"

// usualTail is how much of the last file is read first, at a start.
const usualTail = 32 << 10

// resume takes up the chain where the last daemon left it.
func (s *store) resume() (err error) {
	var superseded []string
	if s.segments, superseded, err = listSegments(s.dir); err != nil {
		return err
	}
	if len(superseded) > 0 {
		if err := syncFolder(s.dir); err != nil { // what stands for them must be on the disk first
			return err
		}
	}
	for _, name := range append(superseded, filepath.Join(s.dir, packingName)) {
		removeOld(name)
	}
	h := readHead(s.dir)
	// The file before the last may not have been synced. If it has lost records, the last no longer follows from it.
	if n := len(s.segments); h.cutOff() && n > 1 && !s.segments[n-2].packed {
		last, err := s.repair(&s.segments[n-2], true)
		if err != nil {
			return err
		}
		if first, _ := s.segments[n-1].firstRecord(); first.Prev != last.Hash {
			if err := s.cut(&s.segments[n-1], 0); err != nil {
				return err
			}
		}
	}
	for n := len(s.segments); n > 0 && s.last.Seq == 0; n-- {
		tail := &s.segments[n-1]
		if tail.packed { // it was on the disk before it had its name, so no crash has harmed it
			if s.last, err = tail.lastRecord(); err != nil {
				return err
			}
			break
		}
		if s.last, err = s.repair(tail, h.cutOff()); err != nil {
			return err
		}
		if tail.size == 0 {
			if err := os.Remove(tail.name); err != nil {
				return err
			}
			s.segments = s.segments[:n-1]
		}
	}
	if n := len(s.segments); n > 0 {
		tail := &s.segments[n-1]
		if s.chain.links, err = tail.lastLinks(); err != nil {
			return err
		}
		if !tail.packed {
			first, _ := tail.firstRecord()
			s.begun = first.Time
			s.file, _ = os.OpenFile(tail.name, os.O_WRONLY, 0) // or else a new one is begun
		}
		h.Seq = max(h.Seq, tail.last) // even without a head, a packed file's seqs are not used again
	}
	s.reconcile(h)
	s.publish(s.segments, s.last)
	return nil
}

// reconcile compares the files with the head, and decides the next seq and what it chains to.
func (s *store) reconcile(h head) {
	torn := len(s.notices) > 0
	s.used = max(s.last.Seq, h.Seq)
	if h.Seq >= s.last.Seq { // or else a later record has reported them
		s.unreported.add(audit.Sandbox{}, h.Unsaved)
	}
	switch {
	case h.cutOff():
		s.used = max(s.used, h.Reserved)
		s.addNotice(audit.OpRecover, span(s.last.Seq+1, s.used), "The host went down while the log was open. "+
			"Its last records may be missing here although they were shipped, so these seqs are not used again.")
	case h.Seq > s.last.Seq && (torn || h.Hash == ""):
		s.addNotice(audit.OpRecover, span(s.last.Seq+1, s.used),
			"These records are gone, and their seqs are not used again.")
	case h.Seq >= s.last.Seq && h.Hash != "" && h.Anchor != s.last:
		// No crash does this. The chain goes on from the record that was written, and so stays broken.
		s.last, s.chain = h.Anchor, chain{}
		s.addNotice(audit.OpRecover, "", fmt.Sprintf(
			"The log ended in record %d, which was changed or removed while agentd was not running.", h.Seq))
	}
}

func span(first, last uint64) string { return fmt.Sprintf("%d-%d", first, last) }

// repair cuts off what follows a segment's last record, which it returns. With holes it also cuts at
// the first zero byte: blocks reach the disk in any order, and those that did not read as zeros.
func (s *store) repair(g *segment, holes bool) (last audit.Anchor, err error) {
	var end int64
	scan := func(from int64) error {
		at := from
		return g.eachLine(reopened(g.name), from, func(line []byte, size int64) error {
			if holes && (line == nil || bytes.IndexByte(line, 0) >= 0) {
				return errEnough
			}
			partial := at == from && from > 0
			at += size
			if !partial && int64(len(line)) < size && isRecord(line) {
				last, end = audit.Anchor{Seq: seqOf(line), Hash: audit.Digest(line)}, at
			}
			return nil
		})
	}
	if !holes && g.size > usualTail {
		err = scan(g.size - usualTail)
	}
	if err == nil && end == 0 {
		err = scan(0)
	}
	if err != nil {
		return last, err
	}
	return last, s.cut(g, end)
}

func (s *store) cut(g *segment, size int64) error {
	if size == g.size {
		return nil
	}
	reason := fmt.Sprintf("A crash left %d bytes at the end of this file that do not continue the log. "+
		"They were cut off", g.size-size)
	if kept, err := keepDamaged(g, size); err != nil {
		slog.Warn("cannot keep the damaged end of the audit log", "error", err)
	} else if kept {
		reason += ", and kept in " + filepath.Base(g.name) + damaged
	}
	s.addNotice(audit.OpRecover, g.name, reason+".")
	g.size = size
	return errors.Join(os.Truncate(g.name, size), os.Chtimes(g.name, time.Time{}, g.changed))
}

func keepDamaged(g *segment, from int64) (kept bool, err error) {
	err = g.eachLine(reopened(g.name), from, func(_ []byte, size int64) error {
		kept = from+size < g.size
		return errEnough
	})
	if err != nil || !kept {
		return false, err
	}
	in, err := os.Open(g.name)
	if err != nil {
		return false, err
	}
	defer in.Close()
	out, err := os.OpenFile(g.name+damaged, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return false, err
	}
	_, err = io.Copy(out, io.NewSectionReader(in, from, g.size-from))
	return true, errors.Join(err, out.Close())
}

func (g *segment) lastRecord() (last audit.Anchor, err error) {
	err = g.eachLine(reopened(g.name), 0, func(line []byte, _ int64) error {
		if isRecord(line) {
			last = audit.Anchor{Seq: seqOf(line), Hash: audit.Digest(line)}
		}
		return nil
	})
	if errors.Is(err, errCorrupt) {
		err = nil // which verify reports
	}
	return last, err
}

// lastLinks returns the links of the record after the segment. They follow from a lasting record, or a file's
// first, and the tiers of those after it.
func (g *segment) lastLinks() (l links, err error) {
	var known bool
	scan := func(from int64) error {
		first := true
		return g.eachLine(reopened(g.name), from, func(line []byte, _ int64) error {
			if first && from == 0 {
				l, known = linksOf(line), true
			}
			if !first || from == 0 { // or else it is only the end of a line
				tier := tierOf(line)
				l.pass(tier, prevOf(line))
				known = known || tier == lasting
			}
			first = false
			return nil
		})
	}
	if !g.packed && g.size > usualTail {
		err = scan(g.size - usualTail)
	}
	if err == nil && !known {
		err = scan(0)
	}
	if errors.Is(err, errCorrupt) {
		err = nil // which verify reports
	}
	return l, err
}
