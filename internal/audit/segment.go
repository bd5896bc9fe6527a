package audit

import (
	"hash/maphash"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const extension = ".jsonl"

// segment is one file of the log, named after the seq of its first record.
type segment struct {
	name    string
	first   uint64
	size    int64
	changed time.Time // no record in it is later
	owners  *owners
}

// listSegments returns the log's files, oldest first. Files with other names are not its own.
func listSegments(dir string) (segments []segment, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		number, ok := strings.CutSuffix(e.Name(), extension)
		first, notNumber := strconv.ParseUint(number, 10, 64)
		if !ok || len(number) != 20 || notNumber != nil {
			continue
		}
		info, err := e.Info()
		if err != nil {
			return nil, err
		}
		segments = append(segments, segment{filepath.Join(dir, e.Name()), first, info.Size(), info.ModTime(), newOwners(false)})
	}
	return segments, err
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
