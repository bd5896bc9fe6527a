package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/agentd/agentd/internal/audit"
)

// Verify checks the log as [Verify] does, and against the record that it last wrote.
func (l *Log) Verify(ctx context.Context, anchors []audit.Anchor) (audit.Verification, error) {
	select {
	case l.verifying <- struct{}{}:
		defer func() { <-l.verifying }()
	case <-ctx.Done():
		return audit.Verification{}, ctx.Err()
	}
	_, last, _ := l.view()
	return verify(ctx, l.dir, anchors, last)
}

// Verify checks the chain of the *.jsonl files in dir, and of the packed ones, and that it passes through each
// anchor. They may be in use. An error means that the check could not be made.
func Verify(ctx context.Context, dir string, anchors []audit.Anchor) (audit.Verification, error) {
	return verify(ctx, dir, anchors, readHead(dir).Anchor)
}

// verify takes an end that was read before the files are opened, so that they must reach it.
func verify(ctx context.Context, dir string, anchors []audit.Anchor, end audit.Anchor) (audit.Verification, error) {
	c := checker{anchors: anchors, end: end}
	files, err := openSnapshot(dir)
	if err != nil {
		return audit.Verification{}, err
	}
	defer files.close()
	err = c.check(ctx, files)
	if errors.Is(err, errUnexplained) { // now that it is known what retention has removed, find the first such gap
		c = checker{anchors: anchors, end: c.end, expired: c.expired, knowsExpired: true}
		err = c.check(ctx, files)
	}
	if fault, ok := errors.AsType[*audit.Fault](err); ok {
		c.Fault, err = fault, nil
	}
	return c.Verification, err
}

var errUnexplained = errors.New("records are missing that retention has not removed")

// expireOps has, for each tier, the op that records its removal.
var expireOps = []string{audit.OpExpire, audit.OpExpireSurplus, audit.OpExpireAllowed}

// checker follows the chain, record by record.
type checker struct {
	audit.Verification
	anchors []audit.Anchor
	end     audit.Anchor // a record that the log is known to have reached
	before  audit.Anchor // what the first record chains to
	// For each tier, expired is the seq up to which the log says that retention has removed it, and gaps the end of
	// the last gap that only its removal explains. The records that say so come later than the gaps.
	expired, gaps [allowed + 1]uint64
	knowsExpired  bool
	thinned       bool // this file's name says that it has gaps
	// removedAnchor is the seq of an anchor whose record lay in a gap.
	removedAnchor  uint64
	start, at, was place // of the first record, of this line and of the last record
}

type place struct {
	file string
	line int
}

func (p place) fault(seq uint64, problem string, args ...any) error {
	return &audit.Fault{Seq: seq, File: p.file, Line: p.line, Problem: fmt.Sprintf(problem, args...)}
}

func (c *checker) note(sentence string, args ...any) {
	const maxNotes = 100
	if len(c.Notes) < maxNotes {
		c.Notes = append(c.Notes, fmt.Sprintf(sentence, args...))
	}
}

func (c *checker) check(ctx context.Context, s *snapshot) error {
	for _, name := range s.superseded {
		c.note("%s was passed over: a compressed file has taken its place.", filepath.Base(name))
	}
	for i, g := range s.segments {
		c.at, c.thinned = place{file: g.name}, g.keeps < allowed
		err := g.eachLine(s.files[i], 0, func(line []byte, size int64) error {
			c.at.line++
			if int64(len(line)) == size && i == len(s.segments)-1 && !isRecord(line) {
				c.note("The last line is incomplete: it is being written, or a crash tore it.")
				return errEnough
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			return c.record(line)
		})
		if errors.Is(err, errCorrupt) {
			c.at.line++
			return c.at.fault(c.Last.Seq+1, "is damaged: %v", err)
		}
		if err != nil {
			return err
		}
	}
	if c.Records == 0 {
		return fmt.Errorf("%s holds no records in *%s files; the log is the folder audit in agentd's state folder",
			s.dir, extension)
	}
	return c.ends()
}

// bridges reports whether a record's links lead across a gap to the last one, and which tier the gap held.
func (c *checker) bridges(line []byte) (audit.Tier, bool) {
	switch l := linksOf(line); c.Last.Hash {
	case l.prev1:
		return allowed, true
	case l.prev0:
		return surplus, true
	}
	return lasting, false
}

// gap takes note that the records before seq are missing.
func (c *checker) gap(line []byte, seq uint64) error {
	next := c.Last.Seq + 1
	tier, bridged := c.bridges(line)
	if !bridged && c.thinned {
		return c.at.fault(c.Last.Seq,
			"was changed, or a record after it was removed or moved: record %d does not link to it", seq)
	}
	if !bridged {
		return c.at.fault(next, "was removed or moved: record %d follows record %d", seq, c.Last.Seq)
	}
	if c.knowsExpired && c.expired[tier] < seq-1 {
		return c.at.fault(next, "was removed, and not by retention: record %d follows record %d", seq, c.Last.Seq)
	}
	c.gaps[tier] = seq - 1
	return nil
}

func (c *checker) record(line []byte) error {
	next := c.Last.Seq + 1
	if !isRecord(line) {
		return c.at.fault(next, "is damaged: the line is not a record")
	}
	seq, prev := seqOf(line), prevOf(line)
	var own audit.Event
	if bytes.Contains(line, []byte(`kind":"daemon"`)) {
		_ = json.Unmarshal(line, &own) // if it is not an event, it explains nothing
	}
	chained := prev == c.Last.Hash
	switch {
	case c.Records == 0:
		c.First, c.start = seq, c.at
		c.before = audit.Anchor{Seq: seq - 1, Hash: prev}
		if seq > 1 && prev == "" && own.Op == audit.OpRecover {
			c.expired[lasting] = max(c.expired[lasting], seq-1)
			c.note("Seqs %s were given up after a crash.", span(1, seq-1))
		}
	case chained && seq > next && own.Op == audit.OpRecover:
		c.note("Seqs %s were given up after a crash.", span(next, seq-1))
	case chained && seq != next:
		return c.at.fault(next, "was changed: its seq is now %d", seq)
	case seq < next:
		return c.at.fault(seq, "is repeated or out of order: it follows record %d", c.Last.Seq)
	case seq > next:
		if err := c.gap(line, seq); err != nil {
			return err
		}
	case !chained:
		return c.was.fault(c.Last.Seq, "was changed, or else the prev of record %d was: they do not match", seq)
	}
	if tier := slices.Index(expireOps, own.Op); tier >= 0 {
		c.expired[tier] = max(c.expired[tier], own.ExpiredThrough())
	}
	hash := audit.Digest(line)
	if seq == c.end.Seq && c.end.Hash != "" && hash != c.end.Hash {
		return c.at.fault(seq, "was changed: it is not the one that agentd wrote")
	}
	for _, a := range c.anchors {
		if a.Seq == seq && a.Hash != hash {
			return c.at.fault(seq, "does not match the anchor: the log was rewritten there or before")
		}
		if c.Records == 0 || a.Seq < next || a.Seq >= seq {
			continue
		}
		if chained {
			return c.at.fault(a.Seq, "of the anchor is not in the log: its seq was given up after a crash")
		}
		c.removedAnchor = a.Seq
	}
	c.Records++
	c.Last, c.was = audit.Anchor{Seq: seq, Hash: hash}, c.at
	if tierOf(line) == lasting {
		c.Lasting = c.Last
	}
	return nil
}

// ends checks that nothing is missing before the first record or after the last.
func (c *checker) ends() error {
	switch {
	case c.First == 1 && c.before.Hash != "":
		return c.start.fault(1, "was changed: the first record has no prev")
	case c.First == 1, slices.Contains(c.anchors, c.before):
	case c.expired[lasting] < c.before.Seq:
		return c.start.fault(c.expired[lasting]+1,
			"was removed, and not by retention: the log starts at record %d", c.First)
	case c.before.Hash != "":
		c.note("Retention has removed the records before %d.", c.First)
	}
	if c.gaps[allowed] > c.expired[allowed] || c.gaps[surplus] > c.expired[surplus] {
		return errUnexplained
	}
	if c.expired[allowed] >= c.First {
		c.note("Retention has removed the allowed operations up to record %d.", c.expired[allowed])
	}
	if c.expired[surplus] >= c.First {
		c.note("Retention has removed what was beyond a sandbox's share, up to record %d.", c.expired[surplus])
	}
	for _, a := range c.anchors {
		switch {
		case a.Seq > c.Last.Seq:
			return c.was.fault(c.Last.Seq+1, "is missing: the log ends before record %d of the anchor", a.Seq)
		case a.Seq == c.before.Seq && a != c.before:
			return c.start.fault(c.First, "does not chain to the anchor: the log was rewritten there or before")
		case a.Seq < c.before.Seq:
			return fmt.Errorf("the log starts at record %d, so the anchor at %d proves nothing; use a later one",
				c.First, a.Seq)
		}
	}
	if c.end.Hash != "" && c.end.Seq > c.Last.Seq {
		return c.was.fault(c.Last.Seq+1, "is missing: agentd wrote up to record %d. "+
			"The end was removed, lost in a power cut, or written after it was copied", c.end.Seq)
	}
	if c.removedAnchor != 0 {
		return fmt.Errorf("retention has removed record %d, so its anchor proves nothing; use one of tier 0",
			c.removedAnchor)
	}
	return nil
}
