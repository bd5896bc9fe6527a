package store

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// snapshot is the files of a log at one moment. They are held open, since a daemon may replace them meanwhile.
type snapshot struct {
	dir        string
	segments   []segment
	files      []*os.File
	superseded []string
}

var errUnsteady = errors.New("the log's files are replaced faster than they can be opened")

func openSnapshot(dir string) (*snapshot, error) {
	const attempts = 100
	for range attempts {
		s := &snapshot{dir: dir}
		err := s.open()
		if err == nil {
			return s, nil
		}
		s.close()
		if !errors.Is(err, errUnsteady) {
			return nil, err
		}
	}
	return nil, errUnsteady
}

func (s *snapshot) open() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	s.segments, s.superseded = findSegments(s.dir, entries)
	for _, e := range entries { // a copy may have been renamed or decompressed
		if g, own := parseSegment(filepath.Join(s.dir, e.Name())); !own && filepath.Ext(g.name) == extension {
			s.segments = append(s.segments, g)
		}
	}
	slices.SortFunc(s.segments, func(a, b segment) int { return strings.Compare(a.name, b.name) })
	var unopened error
	for i := range s.segments {
		s.segments[i].size = math.MaxInt64
		f, err := os.Open(s.segments[i].name)
		if err != nil {
			unopened = err
			break
		}
		s.files = append(s.files, f)
	}
	again, err := os.ReadDir(s.dir)
	if err == nil && !slices.EqualFunc(entries, again, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }) {
		return errUnsteady
	}
	return errors.Join(unopened, err)
}

func (s *snapshot) close() {
	for _, f := range s.files {
		f.Close()
	}
}
