// Package shipped searches copies of the log without a daemon: the files that a syslog server or the OpenTelemetry
// Collector has written, and the log's own. Every field of such a record is hostile.
package shipped

import (
	"errors"
	"fmt"
	"hash/maphash"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

// Log is a set of files, each as long as it was when it was opened.
type Log struct{ files []*file }

// Open takes files, and folders of them. The name "-" is the standard input.
func Open(names []string) (*Log, error) {
	l := new(Log)
	for _, name := range names {
		if err := l.add(name); err != nil {
			l.Close()
			return nil, err
		}
	}
	if !slices.ContainsFunc(l.files, func(f *file) bool { return !f.first.IsZero() }) {
		l.Close()
		if err := l.Damage(); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("there is no record of agentd's in %s", strings.Join(names, ", "))
	}
	// The names of rotated files sort either way.
	slices.SortStableFunc(l.files, func(a, b *file) int { return a.first.Compare(b.first) })
	return l, nil
}

// logName matches what receivers and logrotate call their files.
var logName = text.LazyRegexp(`\.(json|jsonl|ndjson|log)([.-][0-9-]+)?(\.gz|\.zst)?$`)

func (l *Log) add(name string) error {
	if info, err := os.Stat(name); name == "-" || err != nil || !info.IsDir() {
		return l.addFile(name)
	}
	entries, err := os.ReadDir(name)
	if err != nil {
		return err
	}
	before := len(l.files)
	for _, entry := range entries {
		if !logName().MatchString(entry.Name()) {
			continue
		}
		if err := l.addFile(filepath.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	if len(l.files) == before {
		return fmt.Errorf("the folder %s has no file named *.json, *.jsonl, *.ndjson or *.log; name the files", name)
	}
	return nil
}

var errFound = errors.New("found")

func (l *Log) addFile(name string) error {
	f, err := openFile(name)
	if err != nil {
		return err
	}
	l.files = append(l.files, f)
	err = f.each(func(e *audit.Event, _ []byte) error {
		f.first = e.Time
		return errFound
	})
	if errors.Is(err, errFound) {
		return nil
	}
	return err
}

// Close closes the files.
func (l *Log) Close() {
	for _, f := range l.files {
		f.source.Close()
	}
}

// Damage says what could not be read, if anything. A search passes over that, so its result may be incomplete.
func (l *Log) Damage() error {
	var all []error
	for _, f := range l.files {
		if err := f.damage(); err != nil {
			all = append(all, err)
		}
	}
	if len(all) > 1 {
		return fmt.Errorf("%d files are damaged; the first is %w", len(all), all[0])
	}
	return errors.Join(all...)
}

// Search calls each with the events that pass the filter, whatever its viewer, and with their JSON. It goes file by
// file, the one that starts earliest first. A record that was shipped twice is given once.
func (l *Log) Search(filter audit.Filter, each func(e *audit.Event, record []byte) error) error {
	byID, err := l.hasID(filter.Sandbox)
	if err != nil {
		return err
	}
	// Short-lived runners often have one name, and each counts from 1.
	type identity struct {
		host, prev string
		seq        uint64
		at         int64
	}
	seed, seen := maphash.MakeSeed(), map[uint64]bool{}
	wanted := newSearch(filter, byID)
	return l.each(func(e *audit.Event, record []byte) error {
		if !wanted.matches(e) {
			return nil
		}
		key := maphash.Comparable(seed, identity{e.Host, e.Prev, e.Seq, e.Time.UnixNano()})
		if seen[key] {
			return nil
		}
		seen[key] = true
		return each(e, record)
	})
}

// EachEvent is [Log.Search] for a caller that needs only the events.
func (l *Log) EachEvent(filter audit.Filter, each func(*audit.Event)) error {
	return l.Search(filter, func(e *audit.Event, _ []byte) error {
		each(e)
		return nil
	})
}

// hasID reports whether some sandbox has that id. Anyone can take another's id for a name.
func (l *Log) hasID(id string) (bool, error) {
	if id == "" {
		return false, nil
	}
	err := l.each(func(e *audit.Event, _ []byte) error {
		if e.Sandbox.ID == id {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

func (l *Log) each(each func(*audit.Event, []byte) error) error {
	for _, f := range l.files {
		if err := f.each(each); err != nil {
			return err
		}
	}
	return nil
}

// search is a filter made ready for decoded events.
type search struct {
	audit.Filter
	labels []string
	byID   bool // Sandbox matches no name
}

func newSearch(filter audit.Filter, byID bool) search {
	return search{filter, filter.Labels.Entries(), byID}
}

func (s *search) matches(e *audit.Event) bool {
	named := s.Sandbox == e.Sandbox.ID || !s.byID && s.Sandbox == e.Sandbox.Name
	if s.Sandbox != "" && !named || s.Denied && !e.Verdict.Refuses() || s.Kind != "" && s.Kind != e.Kind ||
		e.Time.Before(s.Since) || !e.Mentions(s.Grep) {
		return false
	}
	return !slices.ContainsFunc(s.labels, func(label string) bool {
		return !slices.Contains(e.Sandbox.Labels.Entries(), label)
	})
}
