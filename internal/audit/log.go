package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/secret"
)

const (
	format = 1
	// Identical events within one window become one record.
	foldWindow = 100 * time.Millisecond
	maxPending = 4096
	fileSize   = 64 << 20
	// maxRecord bounds a line: four clipped texts, each byte of which JSON may spell with six.
	maxRecord = 1 << 20
)

// Log appends events to the files of one folder.
type Log struct {
	dir, host string

	mu        sync.Mutex
	pending   []Event
	index     map[Facts]int // into pending
	timer     *time.Timer
	unsaved   uint64 // events that could not be written
	file      *os.File
	size      int64
	seq       uint64
	prev      string
	totals    Totals
	retention Retention
	grown     chan struct{} // closed and replaced at each write
}

// Open continues the log in dir, or starts one.
func Open(dir string) (*Log, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Log{dir: dir, index: map[Facts]int{}, grown: make(chan struct{}), totals: Totals{Events: map[Class]uint64{}}}
	l.host, _ = os.Hostname()
	l.timer = time.AfterFunc(foldWindow, l.Flush)
	l.mu.Lock()
	defer l.mu.Unlock()
	files, err := l.files()
	for i := len(files) - 1; i >= 0 && err == nil && l.file == nil; i-- {
		err = l.resume(files[i])
	}
	if err != nil {
		return nil, fmt.Errorf("continue the audit log: %w", err)
	}
	return l, nil
}

func (l *Log) files() ([]string, error) {
	entries, err := os.ReadDir(l.dir)
	var names []string
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".jsonl" {
			names = append(names, filepath.Join(l.dir, e.Name()))
		}
	}
	return names, err
}

// resume takes up the chain from the last whole record of a file, if it has one.
func (l *Log) resume(name string) error {
	f, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekEnd)
	tail := make([]byte, min(size, 2*maxRecord))
	if err == nil {
		_, err = f.ReadAt(tail, size-int64(len(tail)))
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	end := bytes.LastIndexByte(tail, '\n') + 1
	if torn := len(tail) - end; torn > 0 {
		size -= int64(torn)
		l.add(Event{Facts: Facts{Kind: Daemon, Op: "recover", Verdict: Info, Target: name,
			Reason: fmt.Sprintf("The last record was torn by a crash; its %d bytes were dropped.", torn)}})
		if err := f.Truncate(size); err != nil {
			return errors.Join(err, f.Close())
		}
	}
	if size == 0 {
		return errors.Join(f.Close(), os.Remove(name))
	}
	line := tail[bytes.LastIndexByte(tail[:max(end-1, 0)], '\n')+1 : end]
	var last Event
	if err := json.Unmarshal(line, &last); err != nil {
		return errors.Join(fmt.Errorf("%s does not end in a record (%w); move it out of the folder", name, err), f.Close())
	}
	l.file, l.size, l.seq, l.prev = f, size, last.Seq, digest(line)
	return nil
}

// digest is what the next record's prev holds: the SHA-256 of a line, without its newline.
func digest(line []byte) string {
	sum := sha256.Sum256(bytes.TrimSuffix(line, []byte("\n")))
	return hex.EncodeToString(sum[:])
}

// Add records an event. Its time defaults to now and its count to 1.
func (l *Log) Add(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.add(e); len(l.pending) >= maxPending {
		l.flush()
	}
}

func (l *Log) add(e Event) {
	e.Count = max(e.Count, 1)
	l.totals.count(&e)
	if i, ok := l.index[e.Facts]; ok {
		l.pending[i].Count += e.Count
		return
	}
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if len(l.pending) == 0 {
		l.timer.Reset(foldWindow)
	}
	l.index[e.Facts] = len(l.pending)
	l.pending = append(l.pending, e)
}

// Flush writes the events added so far.
func (l *Log) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
}

// flush never fails: what cannot be written is counted, and the count is written when it can be.
func (l *Log) flush() {
	events := l.pending
	if l.unsaved > 0 {
		lost := Lost(l.unsaved, "The log could not be written.")
		lost.Time = time.Now()
		events = append(events, lost)
	}
	if len(events) == 0 {
		return
	}
	// The kernel's events and the brokers' arrive in batches.
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	if err := l.write(events); err == nil {
		l.unsaved = 0
	} else {
		if l.unsaved == 0 {
			slog.Error("cannot write the audit log; events are counted as lost", "error", err)
		}
		for _, e := range l.pending {
			if l.unsaved += e.Count; !e.isLoss() {
				l.totals.Lost += e.Count
			}
		}
	}
	l.pending = nil
	clear(l.index)
}

func (l *Log) write(events []Event) error {
	if l.file == nil || l.size >= fileSize {
		f, err := os.OpenFile(filepath.Join(l.dir, fmt.Sprintf("%020d.jsonl", l.seq+1)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if l.file != nil {
			l.file.Close()
		}
		l.file, l.size = f, 0
	}
	var batch bytes.Buffer
	out := json.NewEncoder(&batch)
	out.SetEscapeHTML(false)
	seq, prev := l.seq, l.prev
	for i := range events {
		e := &events[i]
		seq++
		e.V, e.Seq, e.Host, e.Prev, e.Time = format, seq, l.host, prev, e.Time.UTC().Truncate(time.Microsecond)
		e.Target, e.Detail, e.Process.Exe = secret.Mask(e.Target), secret.Mask(e.Detail), secret.Mask(e.Process.Exe)
		e.Clean()
		start := batch.Len()
		if err := out.Encode(e); err != nil {
			return err
		}
		prev = digest(batch.Bytes()[start:])
	}
	if _, err := l.file.WriteAt(batch.Bytes(), l.size); err != nil {
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.seq, l.prev, l.size = seq, prev, l.size+int64(batch.Len())
	close(l.grown)
	l.grown = make(chan struct{})
	return nil
}

// Close writes what is pending and closes the log.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
	if l.flush(); l.file == nil {
		return nil
	}
	return errors.Join(l.file.Sync(), l.file.Close())
}
