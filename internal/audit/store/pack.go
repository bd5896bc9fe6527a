package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/agentd/agentd/internal/audit"
)

const (
	// packWindow is about what each reader of a packed file holds in memory.
	packWindow = 256 << 10
	// maxPackWindow leaves room for a file that was compressed again with the zstd command.
	maxPackWindow = 8 << 20
	// packingName is the name of a packed file until it is whole and on the disk.
	packingName = "packing"
)

// errCorrupt is for a packed file that cannot be decompressed to its end.
var errCorrupt = errors.New("the file cannot be decompressed")

// eachPackedLine is [eachLine] for a whole packed file.
func eachPackedLine(f io.ReaderAt, size int64, each func(line []byte, size int64) error) error {
	in, err := zstd.NewReader(io.NewSectionReader(f, 0, size),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxPackWindow))
	if err != nil {
		return err
	}
	defer in.Close()
	return eachLine(unpacker{in}, readSize, each)
}

// unpacker tells the faults of a file's content from those of reading it.
type unpacker struct{ io.Reader }

func (u unpacker) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	_, unread := errors.AsType[*fs.PathError](err)
	if err != nil && !unread && !errors.Is(err, io.EOF) && !errors.Is(err, errRemoved) {
		err = errCorrupt
	}
	return n, err
}

// extract is the records of a segment up to some tier.
type extract struct {
	packed []byte // nil if there are none
	// first is the seq of the first of them, or else of the record after the segment.
	first   uint64
	thinned bool // some were left out
}

// extractFrom packs a segment's lines up to a tier, unchanged. What is damaged stays for verify to find.
func extractFrom(g *segment, last uint64, keep audit.Tier) (extract, error) {
	x := extract{first: last + 1}
	if g.lowest > keep { // as in most files of a flood, which then need not be read
		x.thinned = true
		return x, nil
	}
	f, err := os.Open(g.name)
	if errors.Is(err, fs.ErrNotExist) {
		return extract{first: g.first}, nil // so that no record explains its absence
	}
	if err != nil {
		return x, err
	}
	defer f.Close()
	var packed bytes.Buffer
	out, err := zstd.NewWriter(&packed,
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(packWindow))
	if err != nil {
		return x, err
	}
	newline := []byte("\n")
	err = g.eachLine(f, 0, func(line []byte, _ int64) error {
		if keep < allowed && tierOf(line) > keep {
			x.thinned = true
			return nil
		}
		if x.first > last {
			x.first = max(min(seqOf(line), last), g.first)
		}
		_, _ = out.Write(line) // Close reports any error
		_, _ = out.Write(newline)
		return nil
	})
	if err != nil && keep == allowed {
		return x, err
	}
	if err != nil { // the room is needed, and one bad file must not stop the log for good
		slog.Error("a part of the audit log cannot be read, and is dropped", "file", g.name, "error", err)
	}
	if x.first > last {
		return x, nil
	}
	err = out.Close()
	x.packed = packed.Bytes()
	return x, err
}

// nextToPack returns the oldest closed file that is not packed, or -1.
func (s *store) nextToPack() int {
	i := slices.IndexFunc(s.segments, func(g segment) bool { return !g.packed })
	if i < 0 || i == len(s.segments)-1 || s.segments[i+1].size == 0 {
		return -1
	}
	return i
}

// pack replaces a segment with a compressed one that has only its records up to a tier. A crash at any point
// leaves a log that verifies: the new file is whole before it has its name, the removal is on record before
// that, and [listSegments] passes over the files that the new one stands for.
func (s *store) pack(i int, keep audit.Tier) error {
	if i == len(s.segments)-1 && s.file != nil {
		s.seal()
	}
	g, last := s.segments[i], s.lastOf(i)
	x, err := extractFrom(&g, last, keep)
	if err != nil {
		return err
	}
	if x.packed == nil {
		s.announce(i, keep, x)
		s.replace(i, i+1)
		return nil
	}
	from := i
	packed := segment{
		first: x.first, last: last, packed: true, keeps: keep, lowest: g.lowest,
		changed: g.changed, owners: g.owners, sound: true,
	}
	if i > 0 && s.canExtend(&s.segments[i-1], &packed) {
		before, err := os.ReadFile(s.segments[i-1].name)
		if err == nil { // or else it stays as it is
			x.packed = append(before, x.packed...) // one zstd frame may follow another
			from, packed.first = i-1, s.segments[i-1].first
			packed.lowest, packed.owners = min(g.lowest, s.segments[i-1].lowest), newOwners(false)
		}
	}
	packed.name, packed.size = filepath.Join(s.dir, packed.packedName()), int64(len(x.packed))
	unfinished := filepath.Join(s.dir, packingName)
	defer removeOld(unfinished)
	if err := writeSynced(unfinished, x.packed, g.changed); err != nil {
		return err
	}
	s.announce(i, keep, x)
	if err := os.Rename(unfinished, packed.name); err != nil {
		return err
	}
	s.replace(from, i+1, packed)
	return nil
}

// canExtend reports whether what is left of a file may join the one before, so that small files do not pile up.
func (s *store) canExtend(before, next *segment) bool {
	small := before.size < s.retention.fileSize()/parts
	if !small || !before.sound || before.keeps != next.keeps || next.keeps == allowed {
		return false
	}
	first, err := before.firstRecord()
	return err == nil && (s.retention.Age <= 0 || next.changed.Sub(first.Time) <= s.retention.Age/parts)
}

// lastOf returns the last seq that belongs to a segment.
func (s *store) lastOf(i int) uint64 {
	if i == len(s.segments)-1 {
		return s.used
	}
	return s.segments[i+1].first - 1
}

// replace puts other segments, or none, in the place of some, and removes their files.
func (s *store) replace(from, to int, with ...segment) {
	old := slices.Clone(s.segments[from:to])
	s.segments = slices.Replace(s.segments, from, to, with...)
	s.publish(s.segments, s.last) // first, so that a reader who misses a file finds what took its place
	if err := syncFolder(s.dir); err != nil {
		slog.Error("the audit log's folder may not have reached the disk", "error", err)
	}
	for _, g := range old {
		removeOld(g.name)
	}
}

func removeOld(name string) {
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot remove an old file of the audit log; the next start will try again", "error", err)
	}
}

func writeSynced(name string, data []byte, changed time.Time) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, os.Chtimes(name, time.Time{}, changed), f.Sync(), f.Close())
}
