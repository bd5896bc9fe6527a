package store

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

const extension = ".jsonl"

// segment is one file of the log. It is written as FIRST.jsonl, after the seq of its first record. Once closed it
// is packed, as FIRST-LAST.tierN.jsonl.zst, where N is the highest tier that it still has. Files are packed, and
// lose their tiers, oldest first.
type segment struct {
	name    string
	first   uint64
	last    uint64 // only if it is packed; that record may be gone
	packed  bool
	keeps   audit.Tier // the highest tier that retention has left it
	lowest  audit.Tier // no record in it has a lower tier
	size    int64
	changed time.Time // no record in it is later
	owners  *owners
	sound   bool // it was packed since this start, and so is known to be readable to its end
}

var segmentName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d{20})(?:\.jsonl|-(\d{20})\.tier([012])\.jsonl\.zst)$`)
})

func (g *segment) packedName() string {
	return fmt.Sprintf("%020d-%020d.tier%d%s.zst", g.first, g.last, g.keeps, extension)
}

// parseSegment returns what a file's name says, and whether it is a segment's.
func parseSegment(name string) (segment, bool) {
	g := segment{name: name, keeps: allowed}
	found := segmentName().FindSubmatch([]byte(filepath.Base(name)))
	if found == nil {
		return g, false
	}
	g.first = number(found[1])
	if found[2] != nil {
		g.packed = true
		g.last = number(found[2])
		g.keeps = audit.Tier(number(found[3]))
	}
	return g, true
}

// supersedes reports whether g was made from old, which a crash has then left behind.
func (g *segment) supersedes(old *segment) bool {
	if !g.packed || old.first > g.last {
		return false
	}
	return !old.packed || g.keeps < old.keeps || g.keeps == old.keeps && g.first == old.first && g.last > old.last
}

// findSegments returns the segments among a folder's entries, oldest first, with what their names say; and the
// names of those that are superseded.
func findSegments(dir string, entries []fs.DirEntry) (segments []segment, superseded []string) {
	var all []segment
	for _, e := range entries {
		if g, ok := parseSegment(filepath.Join(dir, e.Name())); ok {
			all = append(all, g)
		}
	}
	const reach = 4 // the files of one replacement sort next to each other
	for i, g := range all {
		near := all[max(i-reach, 0):min(i+reach, len(all))]
		if slices.ContainsFunc(near, func(other segment) bool { return other.supersedes(&g) }) {
			superseded = append(superseded, g.name)
		} else {
			segments = append(segments, g)
		}
	}
	return segments, superseded
}

// listSegments is [findSegments] with the files' sizes and times. Files with other names are not the log's own.
func listSegments(dir string) (segments []segment, superseded []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	segments, superseded = findSegments(dir, entries)
	for i := range segments {
		g := &segments[i]
		info, err := os.Lstat(g.name)
		if err != nil {
			return nil, nil, err
		}
		g.size, g.changed = info.Size(), info.ModTime()
		g.owners = newOwners(false)
	}
	return segments, superseded, nil
}

// eachLine is [eachLine] for the segment's file f. A packed one can be read only from its start.
func (g *segment) eachLine(f io.ReaderAt, start int64, each func(line []byte, size int64) error) error {
	if g.packed {
		return eachPackedLine(f, g.size, each)
	}
	return eachLine(io.NewSectionReader(f, start, g.size-start), int(min(g.size-start, readSize)), each)
}

func (g *segment) firstRecord() (e audit.Event, err error) {
	err = g.eachLine(reopened(g.name), 0, func(line []byte, _ int64) error {
		if err := json.Unmarshal(line, &e); err != nil {
			return err
		}
		return errEnough
	})
	return e, err
}

// owners is a Bloom filter of the ids and names of the sandboxes in a segment. It is not stored:
// for a file from before this start, the first search fills it.
type owners struct {
	bits     [1024]atomic.Uint32
	complete atomic.Bool
}

func newOwners(complete bool) *owners {
	o := new(owners)
	o.complete.Store(complete)
	return o
}

// An id and a name that are spelt alike are different keys.
const asID, asName = 0, 0x9e3779b97f4a7c15

func (o *owners) place(key string, as uint64) (word *atomic.Uint32, bits uint32) {
	h := maphash.String(seed, key) ^ as
	return &o.bits[h>>32%uint64(len(o.bits))], 1<<(h&31) | 1<<(h>>5&31) | 1<<(h>>10&31)
}

func (o *owners) add(id, name string) {
	word, bits := o.place(id, asID)
	word.Or(bits)
	word, bits = o.place(name, asName)
	word.Or(bits)
}

func (o *owners) lacks(key string, as uint64) bool {
	word, bits := o.place(key, as)
	return o.complete.Load() && word.Load()&bits != bits
}
