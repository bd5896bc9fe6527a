package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Position is a place between two records. The zero Position is the log's start.
type Position struct {
	File   string `json:"file,omitempty"`
	Offset int64  `json:"offset,omitempty"`
}

// Before reports whether p comes before q.
func (p Position) Before(q Position) bool {
	return p.File < q.File || p.File == q.File && p.Offset < q.Offset
}

// Filter selects events. Its zero value selects all.
type Filter struct {
	// Sandbox is an id or a name.
	Sandbox string
	Denied  bool
	Kind    Kind
	Since   time.Time
	// Grep is text that the target, detail, rule, reason or program must hold.
	Grep string
	// UID, if not 0, leaves out other users' sandboxes.
	UID uint32
}

// mayMatch rules out most lines without decoding them. Ids and names need no escapes.
func (f *Filter) mayMatch(line []byte) bool {
	return bytes.Contains(line, []byte(f.Sandbox)) && (!f.Denied || bytes.Contains(line, []byte(`"verdict":"deny"`)))
}

func (f *Filter) matches(e *Event) bool {
	holds := func(s string) bool { return strings.Contains(s, f.Grep) }
	return (f.UID == 0 || e.Sandbox.ID == "" || e.Sandbox.UID == f.UID) &&
		(f.Sandbox == "" || f.Sandbox == e.Sandbox.ID || f.Sandbox == e.Sandbox.Name) &&
		(!f.Denied || e.Verdict == Deny) && (f.Kind == "" || f.Kind == e.Kind) && !e.Time.Before(f.Since) &&
		slices.ContainsFunc([]string{e.Target, e.Detail, e.Rule, e.Reason, e.Process.Exe}, holds)
}

// End returns the position after what has been written.
func (l *Log) End() Position {
	end, _ := l.end()
	return end
}

// Seq returns the seq of the last record written.
func (l *Log) Seq() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seq
}

// After returns where to read from to get the record after seq, or else the oldest that is kept.
func (l *Log) After(seq uint64) Position {
	var at Position
	files, _ := l.files() // Read reports it
	for _, name := range files {
		if filepath.Base(name) <= fmt.Sprintf("%020d.jsonl", seq+1) {
			at.File = name
		}
	}
	_ = readFile(context.Background(), at.File, 0, 1<<62, &Filter{}, func(e *Event, line []byte) error {
		if e.Seq > seq {
			return io.EOF
		}
		at.Offset += int64(len(line)) + 1
		return nil
	})
	return at
}

func (l *Log) end() (Position, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return Position{}, l.grown
	}
	return Position{l.file.Name(), l.size}, l.grown
}

// Read calls each with the events after from that pass f, and their lines. If idle is not nil it
// goes on with new ones until ctx ends, and calls idle whenever it has caught up. Readers follow
// the files, so a slow one holds up nobody.
func (l *Log) Read(ctx context.Context, from Position, f Filter, each func(*Event, []byte) error, idle func() error) error {
	for {
		end, grown := l.end()
		files, err := l.files()
		if err != nil {
			return err
		}
		for _, name := range files {
			if name < from.File || name > end.File {
				continue
			}
			start, stop := int64(0), int64(1<<62)
			if name == from.File {
				start = from.Offset
			}
			if name == end.File {
				stop = end.Offset
			}
			if err := readFile(ctx, name, start, stop, &f, each); err != nil {
				return err
			}
		}
		if from = end; idle == nil {
			return nil
		}
		if err := idle(); err != nil {
			return err
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func readFile(ctx context.Context, name string, start, stop int64, f *Filter, each func(*Event, []byte) error) error {
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // an old file was removed meanwhile
	} else if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(io.NewSectionReader(file, start, stop-start))
	lines.Buffer(make([]byte, 64<<10), maxRecord)
	for lines.Scan() && ctx.Err() == nil {
		var e Event
		if line := lines.Bytes(); f.mayMatch(line) && json.Unmarshal(line, &e) == nil && f.matches(&e) {
			if err := each(&e, line); err != nil {
				return err
			}
		}
	}
	return errors.Join(lines.Err(), ctx.Err())
}
