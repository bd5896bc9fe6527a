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

	// notices are the log's records about itself, which are written before any other.
	notices []*audit.Event
	// unreported are the lost events that no record reports yet.
	unreported losses
	failing    bool

	text      bytes.Buffer
	sanitizer sanitizer
	encoder   encoder
}

func (s *store) addNotice(op, target, reason string) {
	facts := audit.Facts{Kind: audit.Daemon, Op: op, Verdict: audit.Info, Target: target, Reason: reason}
	s.notices = append(s.notices, &audit.Event{Time: time.Now(), Count: 1, Facts: facts})
}

// writeNotices writes the notices that wait, and the reports of losses.
func (s *store) writeNotices() error {
	n, err := s.append(s.notices)
	s.notices = s.notices[n:]
	if err != nil || len(s.unreported) == 0 {
		return err
	}
	reports := s.unreported.events()
	s.unreported = nil
	n, err = s.append(reports)
	for _, e := range reports[n:] {
		s.unreported.add(e.Sandbox, e.Count)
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
		n, err := s.appendSome(events[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// appendSome makes records of the first events, as many as fit in the file and in one write, and returns how many.
// The chain moves on only once they are written.
func (s *store) appendSome(events []*audit.Event) (n int, err error) {
	into := &s.segments[len(s.segments)-1]
	room := int(min(maxWrite, s.retention.fileSize()-into.size))
	last := audit.Anchor{Seq: s.used, Hash: s.last.Hash}
	chain := s.chain
	s.text.Reset()
	for ; n < len(events) && s.text.Len() < room; n++ {
		e := events[n]
		e.V, e.Host = format, s.host
		e.Seq = last.Seq + 1
		s.sanitizer.sanitize(e)
		e.Tier = lasting // the record that starts the chain starts it for every tier
		if last.Hash != "" {
			e.Tier = s.ledger.tierFor(e, s.retention.Size)
		}
		chain.link(e, last.Hash)
		start := s.text.Len()
		if err := s.encoder.encode(&s.text, e); err != nil {
			return 0, err
		}
		line := s.text.Bytes()[start : s.text.Len()-1]
		last = audit.Anchor{Seq: e.Seq, Hash: audit.Digest(line)}
		if e.Tier == lasting {
			s.ledger.charge(e, len(line))
		}
		into.lowest = min(into.lowest, e.Tier)
		if n == 0 || e.Sandbox != events[n-1].Sandbox {
			into.owners.add(e.Sandbox.ID, e.Sandbox.Name)
		}
	}
	if _, err := s.file.WriteAt(s.text.Bytes(), into.size); err != nil {
		return 0, errors.Join(err, s.file.Truncate(into.size))
	}
	into.size += int64(s.text.Len())
	if now := time.Now(); now.After(into.changed) {
		into.changed = now.Round(0) // ages are by the wall clock, as they are after a restart
	}
	s.used = last.Seq
	s.last, s.chain = last, chain
	_ = s.saveHead() // an older one is still true, and reserve has made sure of what matters
	s.publish(s.segments, s.last)
	return n, nil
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
	s.file, s.begun = f, time.Now()
	s.chain = chain{links: s.chain.links}
	s.segments = append(s.segments, segment{
		name: name, first: s.used + 1, keeps: allowed, lowest: allowed,
		changed: s.begun.Round(0), owners: newOwners(true),
	})
	return nil
}

// seal ends the file. It is synced while the next is written, so a power cut can harm only the last two files.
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
	s.awaitSync()
	if s.file != nil {
		err = errors.Join(s.file.Sync(), s.file.Close())
	}
	if s.head == nil {
		return err
	}
	err = errors.Join(err, syncFolder(s.dir))
	if err == nil {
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
