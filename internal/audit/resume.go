package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

// damaged ends the name of a file that keeps what was cut from the log, if that held whole lines.
const damaged = ".damaged"

// resume takes up the chain where the last daemon left it.
func (s *store) resume() (err error) {
	if s.segments, err = listSegments(s.dir); err != nil {
		return err
	}
	h := readHead(s.dir)
	if n := len(s.segments); h.cutOff() && n > 1 {
		last, err := s.mend(&s.segments[n-2], true)
		if err != nil {
			return err
		}
		if first, _ := firstRecord(s.segments[n-1].name); first.Prev != last.Hash {
			if err := s.cut(&s.segments[n-1], 0); err != nil {
				return err
			}
		}
	}
	for n := len(s.segments); n > 0 && s.last.Seq == 0; n-- {
		tail := &s.segments[n-1]
		if s.last, err = s.mend(tail, h.cutOff()); err != nil {
			return err
		}
		if tail.size == 0 {
			if err := os.Remove(tail.name); err != nil {
				return err
			}
			s.segments = s.segments[:n-1]
		}
	}
	s.reconcile(h)
	if n := len(s.segments); n > 0 {
		first, _ := firstRecord(s.segments[n-1].name)
		s.begun = first.Time
		s.file, _ = os.OpenFile(s.segments[n-1].name, os.O_WRONLY, 0) // or else a new one is begun
	}
	s.publish(s.segments, s.last)
	return nil
}

// reconcile compares the files with the head, and decides the next seq and what it chains to.
func (s *store) reconcile(h head) {
	torn := len(s.owed) > 0
	if s.used = max(s.last.Seq, h.Seq); h.Seq >= s.last.Seq { // or else a later record has reported them
		s.unsaved.add(Sandbox{}, h.Unsaved)
	}
	switch {
	case h.cutOff():
		s.used = max(s.used, h.Reserved)
		s.owe(opRecover, span(s.last.Seq+1, s.used),
			"The host went down while the log was open. Its last records may be missing here although they were shipped, so these seqs are not used again.")
	case h.Seq > s.last.Seq && (torn || h.Hash == ""):
		s.owe(opRecover, span(s.last.Seq+1, s.used), "These records are gone, and their seqs are not used again.")
	case h.Seq >= s.last.Seq && h.Hash != "" && h.Anchor != s.last:
		// No crash does this. The chain goes on from the record that was written, and so stays broken.
		s.last = h.Anchor
		s.owe(opRecover, "", fmt.Sprintf("The log ended in record %d, which was changed or removed while agentd was not running.", h.Seq))
	}
}

func span(first, last uint64) string { return fmt.Sprintf("%d-%d", first, last) }

// mend cuts off what follows a segment's last record, which it returns. With holes it also cuts at
// the first zero byte: blocks reach the disk in any order, and those that did not read as zeros.
func (s *store) mend(g *segment, holes bool) (last Anchor, err error) {
	const usualTail = 32 << 10
	var end int64
	scan := func(from int64) error {
		at := from
		return eachLine(g.name, from, g.size, func(line []byte, size int64) error {
			if holes && (line == nil || bytes.IndexByte(line, 0) >= 0) {
				return errEnough
			}
			partial := at == from && from > 0
			if at += size; !partial && int64(len(line)) < size && isRecord(line) {
				last, end = Anchor{seqOf(line), digest(line)}, at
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
	reason := fmt.Sprintf("A crash left %d bytes at the end of this file that do not continue the log. They were cut off", g.size-size)
	if kept, err := keepDamaged(g, size); err != nil {
		slog.Warn("cannot keep the damaged end of the audit log", "error", err)
	} else if kept {
		reason += ", and kept in " + filepath.Base(g.name) + damaged
	}
	s.owe(opRecover, g.name, reason+".")
	g.size = size
	return errors.Join(os.Truncate(g.name, size), os.Chtimes(g.name, time.Time{}, g.changed))
}

func keepDamaged(g *segment, from int64) (kept bool, err error) {
	err = eachLine(g.name, from, g.size, func(_ []byte, size int64) error {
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

func firstRecord(name string) (e Event, err error) {
	err = eachLine(name, 0, maxRecord, func(line []byte, _ int64) error {
		if err := json.Unmarshal(line, &e); err != nil {
			return err
		}
		return errEnough
	})
	return e, err
}
