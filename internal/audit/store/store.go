package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// maxWrite keeps the text of a write in the processor's cache.
const maxWrite = 256 << 10

// store is the log's files. It belongs to the writer.
type store struct {
	dir, host string
	publish   func([]segment, audit.Anchor)
	retention Retention

	segments []segment
	file     *os.File      // the last segment, unless the next record starts a new one
	begun    time.Time     // when file got its first record
	syncing  chan struct{} // closed once the file before is on the disk
	// last is what the next record chains to, and used the highest seq that a reader may have seen.
	// They differ only between finding that records are gone and saying so.
	last   audit.Anchor
	used   uint64
	chain  chain
	ledger ledger

	head     *os.File
	reserved uint64

	// owed is what the log has to say about itself before any other record, and unsaved the events
	// that it has yet to report as lost.
	owed    []*audit.Event
	unsaved losses
	failing bool

	text      bytes.Buffer
	sanitizer sanitizer
}

func (s *store) owe(op, target, reason string) {
	s.owed = append(s.owed, &audit.Event{Time: time.Now(), Count: 1, Facts: audit.Facts{Kind: audit.Daemon, Op: op, Verdict: audit.Info, Target: target, Reason: reason}})
}

// settle writes what is owed.
func (s *store) settle() error {
	n, err := s.append(s.owed)
	s.owed = s.owed[n:]
	if err != nil || len(s.unsaved) == 0 {
		return err
	}
	reports := s.unsaved.events()
	s.unsaved = nil
	n, err = s.append(reports)
	for _, e := range reports[n:] {
		s.unsaved.add(e.Sandbox, e.Count)
	}
	return err
}

// append returns how many of the events it has written. It leaves no part of a record behind.
func (s *store) append(events []*audit.Event) (written int, err error) {
	for written < len(events) {
		if err := s.reserve(uint64(len(events))); err != nil {
			return written, err
		}
		if err := s.prepareFile(); err != nil {
			return written, err
		}
		into := &s.segments[len(s.segments)-1]
		room := int(min(maxWrite, s.retention.fileSize()-into.size))
		last, chain, now := audit.Anchor{Seq: s.used, Hash: s.last.Hash}, s.chain, time.Now()
		var owner audit.Sandbox
		s.text.Reset()
		out := newEncoder(&s.text)
		next := written
		for ; next < len(events) && s.text.Len() < room; next++ {
			e := events[next]
			e.V, e.Seq, e.Host = format, last.Seq+1, s.host
			s.sanitizer.sanitize(e)
			e.Tier = lasting // the record that starts the chain starts it for every tier
			if last.Hash != "" {
				e.Tier = s.ledger.tierFor(e, s.retention.Size)
			}
			into.lowest = min(into.lowest, e.Tier)
			chain.link(e, last.Hash)
			start := s.text.Len()
			if err := out.Encode(e); err != nil {
				return written, err
			}
			line := s.text.Bytes()[start : s.text.Len()-1]
			if e.Tier == lasting {
				s.ledger.charge(e, len(line))
			}
			last = audit.Anchor{Seq: e.Seq, Hash: digest(line)}
			if e.Sandbox != owner {
				owner = e.Sandbox
				into.owners.add(owner.ID, owner.Name)
			}
		}
		if _, err := s.file.WriteAt(s.text.Bytes(), into.size); err != nil {
			return written, errors.Join(err, s.file.Truncate(into.size))
		}
		into.size += int64(s.text.Len())
		if now.After(into.changed) {
			into.changed = now.Round(0) // ages are by the wall clock, as they are after a restart
		}
		written, s.used, s.last, s.chain = next, last.Seq, last, chain
		_ = s.saveHead() // an older one is still true, and reserve has made sure of what matters
		s.publish(s.segments, s.last)
	}
	return written, nil
}

// prepareFile makes sure that there is a file with room for a record.
func (s *store) prepareFile() error {
	if s.file != nil {
		var stat syscall.Stat_t
		removed := syscall.Fstat(int(s.file.Fd()), &stat) == nil && stat.Nlink == 0
		size := s.segments[len(s.segments)-1].size
		if !removed && (size == 0 || size < s.retention.fileSize() && !s.retention.spans(s.begun)) {
			return nil
		}
		s.seal()
	}
	name := filepath.Join(s.dir, fmt.Sprintf("%020d%s", s.used+1, extension))
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if n := len(s.segments); n > 0 && s.segments[n-1].name == name { // it was removed while empty
		s.segments = s.segments[:n-1]
	}
	s.file, s.begun, s.chain = f, time.Now(), chain{links: s.chain.links}
	s.segments = append(s.segments, segment{
		name: name, first: s.used + 1, keeps: allowed, lowest: allowed,
		changed: s.begun.Round(0), owners: newOwners(true),
	})
	return nil
}

// seal ends the file. It is synced meanwhile, so a power cut can harm only the last two files.
func (s *store) seal() {
	s.awaitSync()
	f, synced := s.file, make(chan struct{})
	s.file, s.syncing = nil, synced
	go func() {
		defer close(synced)
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			slog.Error("a file of the audit log may not have reached the disk", "error", err)
		}
	}()
}

func (s *store) awaitSync() {
	if s.syncing != nil {
		<-s.syncing
	}
}

func (s *store) close() (err error) {
	if s.awaitSync(); s.file != nil {
		err = errors.Join(s.file.Sync(), s.file.Close())
	}
	if s.head == nil {
		return err
	}
	if err = errors.Join(err, syncFolder(s.dir)); err == nil {
		s.reserved = 0 // every record is on the disk
	}
	return errors.Join(err, s.saveHead(), s.head.Sync(), s.head.Close())
}

func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
