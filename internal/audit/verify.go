package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Anchor is a record's seq and the hash of its line. It vouches for that record and all before it.
type Anchor struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

func (a Anchor) String() string { return fmt.Sprintf("%d:%s", a.Seq, a.Hash) }

// ParseAnchor reads what [Anchor.String] writes.
func ParseAnchor(s string) (Anchor, error) {
	digits, hash, _ := strings.Cut(s, ":")
	seq, err := strconv.ParseUint(digits, 10, 64)
	if sum, notHex := hex.DecodeString(hash); err != nil || seq == 0 || notHex != nil || len(sum) != sha256.Size {
		return Anchor{}, errors.New("an anchor is SEQ:HASH, a record's seq and the 64 hex digits of the next one's prev")
	}
	return Anchor{seq, strings.ToLower(hash)}, nil
}

// Fault is the first place where a log is not as it was written.
type Fault struct {
	Seq     uint64 `json:"seq"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Problem string `json:"problem"`
}

func (f *Fault) Error() string {
	return fmt.Sprintf("%s:%d: record %d %s", f.File, f.Line, f.Seq, f.Problem)
}

// Verification is what a check of the chain found, up to the fault if there is one.
type Verification struct {
	Records uint64 `json:"records"`
	First   uint64 `json:"first"`
	Last    Anchor `json:"last"`
	// Notes tell of what is absent with an explanation.
	Notes []string `json:"notes,omitempty"`
	Fault *Fault   `json:"fault,omitempty"`
}

// Verify checks the log as [Verify] does, and against the record that it last wrote.
func (l *Log) Verify(ctx context.Context, anchors []Anchor) (Verification, error) {
	select {
	case l.verifying <- struct{}{}:
		defer func() { <-l.verifying }()
	case <-ctx.Done():
		return Verification{}, ctx.Err()
	}
	return verify(ctx, l.dir, anchors, func() Anchor {
		_, last, _ := l.view()
		return last
	})
}

// Verify checks the chain of the *.jsonl files in dir, which may be in use, and that it passes
// through each anchor. An error means that the check could not be made.
func Verify(ctx context.Context, dir string, anchors []Anchor) (Verification, error) {
	return verify(ctx, dir, anchors, func() Anchor { return readHead(dir).Anchor })
}

var errExpired = errors.New("files are removed faster than they can be checked")

func verify(ctx context.Context, dir string, anchors []Anchor, end func() Anchor) (Verification, error) {
	for attempt := 0; ; attempt++ {
		c := checker{anchors: anchors, end: end()}
		err := c.folder(ctx, dir)
		if fault, ok := errors.AsType[*Fault](err); ok {
			c.Fault, err = fault, nil
		}
		if !errors.Is(err, errExpired) || attempt == 10 {
			return c.Verification, err
		}
	}
}

type checker struct {
	Verification
	anchors []Anchor
	end     Anchor // a record that the log is known to have reached
	// before is what the first record chains to, and expired the last seq that retention has removed.
	before         Anchor
	expired        uint64
	start, at, was place // of the first record, of this line and of the last record
}

type place struct {
	file string
	line int
}

func (p place) fault(seq uint64, problem string, args ...any) error {
	return &Fault{seq, p.file, p.line, fmt.Sprintf(problem, args...)}
}

func (c *checker) note(sentence string, args ...any) {
	const maxNotes = 100
	if len(c.Notes) < maxNotes {
		c.Notes = append(c.Notes, fmt.Sprintf(sentence, args...))
	}
}

func (c *checker) folder(ctx context.Context, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) != extension })
	for i, e := range entries {
		c.at = place{file: filepath.Join(dir, e.Name())}
		err := eachLine(c.at.file, 0, math.MaxInt64, func(line []byte, size int64) error {
			if c.at.line++; int64(len(line)) == size && i == len(entries)-1 && !isRecord(line) {
				c.note("The last line is incomplete: it is being written, or a crash tore it.")
				return errEnough
			} else if err := ctx.Err(); err != nil {
				return err
			}
			return c.record(line)
		})
		if errors.Is(err, fs.ErrNotExist) && e.Type().IsRegular() {
			return errExpired
		} else if err != nil {
			return err
		}
	}
	if c.Records == 0 {
		return fmt.Errorf("%s holds no records in *%s files; the log is the folder audit in agentd's state folder", dir, extension)
	}
	return c.ends()
}

func (c *checker) record(line []byte) error {
	next := c.Last.Seq + 1
	if !isRecord(line) {
		return c.at.fault(next, "is damaged: the line is not a record")
	}
	seq, prev := seqOf(line), field(line, `prev":"`, '"')
	var own Event
	if bytes.Contains(line, []byte(`kind":"daemon"`)) {
		_ = json.Unmarshal(line, &own) // if it is not an event, it explains nothing
	}
	switch chained := string(prev) == c.Last.Hash; {
	case c.Records == 0:
		c.First, c.start, c.before = seq, c.at, Anchor{seq - 1, string(prev)}
		if seq > 1 && len(prev) == 0 && own.Op == opRecover {
			c.expired = seq - 1
			c.note("Seqs %s were given up after a crash.", span(1, seq-1))
		}
	case chained && seq > next && own.Op == opRecover:
		c.note("Seqs %s were given up after a crash.", span(next, seq-1))
	case chained && seq != next:
		return c.at.fault(next, "was changed: its seq is now %d", seq)
	case seq < next:
		return c.at.fault(seq, "is repeated or out of order: it follows record %d", c.Last.Seq)
	case seq > next:
		return c.at.fault(next, "was removed or moved: record %d follows record %d", seq, c.Last.Seq)
	case !chained:
		return c.was.fault(c.Last.Seq, "was changed, or else the prev of record %d was: they do not match", seq)
	}
	if own.Op == opExpire {
		_, through, _ := strings.Cut(own.Target, "-")
		c.expired = max(c.expired, number([]byte(through)))
	}
	hash := digest(line)
	if seq == c.end.Seq && c.end.Hash != "" && hash != c.end.Hash {
		return c.at.fault(seq, "was changed: it is not the one that agentd wrote")
	}
	for _, a := range c.anchors {
		if a.Seq == seq && a.Hash != hash {
			return c.at.fault(seq, "does not match the anchor: the log was rewritten there or before")
		} else if c.Records > 0 && a.Seq >= next && a.Seq < seq {
			return c.at.fault(a.Seq, "of the anchor is not in the log: its seq was given up after a crash")
		}
	}
	c.Records, c.Last, c.was = c.Records+1, Anchor{seq, hash}, c.at
	return nil
}

// ends checks that nothing is missing before the first record or after the last.
func (c *checker) ends() error {
	switch {
	case c.First == 1 && c.before.Hash != "":
		return c.start.fault(1, "was changed: the first record has no prev")
	case c.First == 1, slices.Contains(c.anchors, c.before):
	case c.expired < c.before.Seq:
		return c.start.fault(c.expired+1, "was removed, and not by retention: the log starts at record %d", c.First)
	case c.before.Hash != "":
		c.note("Retention has removed the records before %d.", c.First)
	}
	for _, a := range c.anchors {
		switch {
		case a.Seq > c.Last.Seq:
			return c.was.fault(c.Last.Seq+1, "is missing: the log ends before record %d of the anchor", a.Seq)
		case a.Seq == c.before.Seq && a != c.before:
			return c.start.fault(c.First, "does not chain to the anchor: the log was rewritten there or before")
		case a.Seq < c.before.Seq:
			return fmt.Errorf("the log starts at record %d, so the anchor at %d proves nothing; use a later one", c.First, a.Seq)
		}
	}
	if c.end.Hash != "" && c.end.Seq > c.Last.Seq {
		return c.was.fault(c.Last.Seq+1, "is missing: agentd wrote up to record %d. The end was removed, lost in a power cut, or written after it was copied", c.end.Seq)
	}
	return nil
}
