package change

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// OwnPack is the size from which a file has a pack to itself. It keeps its holes there, and on a file system that can,
// shares its blocks with the original.
const OwnPack = 1 << 20

// PackName returns the name of a pack's file.
func PackName(pack uint64) string { return fmt.Sprintf("pack-%016x", pack) }

// packWriter adds content to a record. A pack never changes once its command has ended.
type packWriter struct {
	folder string

	mu sync.Mutex
	// shared takes the small files, and size is how much it has been given.
	id     uint64
	shared *os.File
	buffer *bufio.Writer
	size   int64
	// unsynced are the packs that may not be on the disk yet.
	unsynced []string
}

func (w *packWriter) create() (uint64, *os.File, error) {
	id := rand.Uint64() | 1
	f, err := os.OpenFile(path.Join(w.folder, PackName(id)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		w.unsynced = append(w.unsynced, f.Name())
	}
	return id, f, err
}

func (w *packWriter) addSmall(content []byte) (_ Content, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shared == nil {
		if w.id, w.shared, err = w.create(); err != nil {
			return Content{}, err
		}
		w.buffer, w.size = bufio.NewWriterSize(w.shared, OwnPack), 0
	}
	at := Content{Pack: w.id, Offset: w.size}
	w.size += int64(len(content))
	_, err = w.buffer.Write(content)
	return at, err
}

func (w *packWriter) addLarge(source *os.File, size int64) (Content, error) {
	w.mu.Lock()
	id, pack, err := w.create()
	w.mu.Unlock()
	if err != nil {
		return Content{}, err
	}
	defer pack.Close()
	if err := copyWithHoles(pack, source, size); err != nil {
		return Content{}, errors.Join(err, pack.Truncate(0))
	}
	return Content{Pack: id}, nil
}

func (w *packWriter) flush(durable bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.buffer != nil {
		if err := w.buffer.Flush(); err != nil {
			return err
		}
	}
	for ; durable && len(w.unsynced) > 0; w.unsynced = w.unsynced[1:] {
		if err := SyncFile(w.unsynced[0]); err != nil {
			return err
		}
	}
	if durable && w.shared != nil { // what follows goes to a new one
		w.shared.Close()
		w.shared, w.buffer = nil, nil
	}
	return nil
}

func (w *packWriter) close() {
	if w.shared != nil {
		w.shared.Close()
	}
}

// SyncFile returns once one of a record's files is on the disk.
func SyncFile(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// Flush makes what has been kept readable to other commands.
func (r *Record) Flush() error { return r.packs.flush(false) }

// Sync returns once what has been kept is on the disk.
func (r *Record) Sync() error { return r.packs.flush(true) }

// copyWithHoles copies the first size bytes of a file to an empty one.
func copyWithHoles(to, from *os.File, size int64) error {
	for at := int64(0); at < size; {
		start, err := from.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		}
		if err == nil {
			at, err = from.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		_, fromErr := from.Seek(start, io.SeekStart)
		_, toErr := to.Seek(start, io.SeekStart)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		if _, err := io.Copy(to, io.LimitReader(from, min(at, size)-start)); err != nil {
			return err
		}
	}
	return to.Truncate(size)
}

// Copy puts the file at a path in a pack as it is now, and returns its entry.
func (r *Record) Copy(name string) (Entry, error) {
	began := Now()
	source, e, err := r.openFile(name)
	if err != nil {
		return e, err
	}
	defer source.Close()
	e.Attributes = attributesOf(LinkTo(int(source.Fd())))
	if began.Precedes(e.Changed) {
		e.Changed = 0
	}
	if e.Size >= OwnPack {
		e.Content, err = r.packs.addLarge(source, e.Size)
		return e, err
	}
	content := make([]byte, e.Size)
	size, err := io.ReadFull(source, content)
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
		return e, err
	}
	e.Size = int64(size)
	e.Content, err = r.packs.addSmall(content[:size])
	return e, err
}

// Keep puts an entry's content in a pack, if it is still only in a file.
func (r *Record) Keep(e *Entry) error {
	if e.Content.Path == "" {
		return nil
	}
	copied, err := r.Copy(e.Content.Path)
	if err == nil && !e.SameFile(copied) {
		err = fmt.Errorf("%s: %w", e.Content.Path, ErrGone)
	}
	if err == nil {
		e.Content = copied.Content
	}
	return err
}

// Reader is the content of a file.
type Reader struct {
	io.Reader
	// file is nil for text, and whole says that it holds nothing else.
	file  *os.File
	whole bool
	size  int64
}

// Close ends the reading.
func (c *Reader) Close() {
	if c.file != nil {
		c.file.Close()
	}
}

// CopyTo fills an empty file.
func (c *Reader) CopyTo(to *os.File) error {
	if c.whole {
		return copyWithHoles(to, c.file, c.size)
	}
	_, err := io.CopyN(to, c.Reader, c.size)
	return err
}

// Read opens the content of a file or the target of a symlink. It fails with [ErrGone] if that is nowhere any more.
func (r *Record) Read(e Entry) (*Reader, error) {
	c := &Reader{size: e.Size, whole: e.Size >= OwnPack}
	var err error
	switch {
	case e.Kind == Symlink:
		return &Reader{Reader: strings.NewReader(e.Target), size: int64(len(e.Target))}, nil
	case e.Content.Pack != 0:
		if err := r.Flush(); err != nil {
			return nil, err
		}
		c.file, err = os.Open(r.File(PackName(e.Content.Pack)))
	case e.Content.Path != "":
		var now Entry
		c.file, now, err = r.openFile(e.Content.Path)
		if r.isInLayer(e.Content.Path) { // git touches an object there when it would write the same
			now.Modified = e.Modified
		}
		if err == nil && !e.SameFile(now) {
			c.Close()
			err = fmt.Errorf("%s: %w", e.Content.Path, ErrGone)
		}
	default:
		return &Reader{Reader: strings.NewReader(e.Content.Text), size: e.Size}, nil
	}
	if err != nil {
		return nil, err
	}
	c.Reader = io.NewSectionReader(c.file, e.Content.Offset, e.Size)
	return c, nil
}

func (r *Record) isInLayer(name string) bool {
	return slices.ContainsFunc(r.Layers, func(layer string) bool { return glob.Within(name, layer) })
}

// ErrTooLarge means that a file is not read whole.
var ErrTooLarge = errors.New("it is too large")

// Text returns all of a file's content or a symlink's target, and nothing for any other entry.
func (r *Record) Text(e Entry, limit int64) (string, error) {
	switch {
	case e.Kind != File && e.Kind != Symlink:
		return "", nil
	case e.Size > limit:
		return "", ErrTooLarge
	}
	content, err := r.Read(e)
	if err != nil {
		return "", err
	}
	defer content.Close()
	var text strings.Builder
	text.Grow(int(content.size))
	_, err = io.CopyN(&text, content, content.size)
	return text.String(), err
}

// TextAt is Text for what a path holds now, and nothing if that is no file or cannot be read.
func (r *Record) TextAt(name string, limit int64) string {
	e, err := r.Look(name)
	if err != nil || e.Kind != File {
		return ""
	}
	text, _ := r.Text(e, limit)
	return text
}

func (e Entry) alike(other Entry) bool {
	return e.Kind == other.Kind && e.Mode == other.Mode && e.Size == other.Size && e.Target == other.Target &&
		e.Attributes == other.Attributes
}

// Same reports whether two entries differ in nothing but times, owners and links. Content that cannot be read differs.
func (r *Record) Same(a, b Entry) bool { return a.alike(b) && (a.Kind != File || r.SameContent(a, b)) }

// SameContent is for two files.
func (r *Record) SameContent(a, b Entry) bool {
	switch {
	case a.Size != b.Size:
		return false
	case a.Size == 0, a.Untouched(b), a.Content.Path == "" && a.Content == b.Content:
		return true
	}
	first, err := r.Read(a)
	if err != nil {
		return false
	}
	defer first.Close()
	second, err := r.Read(b)
	if err != nil {
		return false
	}
	defer second.Close()
	const block = 128 << 10
	x, y := make([]byte, min(a.Size, block)), make([]byte, min(a.Size, block))
	for left := a.Size; left > 0; left -= block {
		size := min(left, block)
		_, xErr := io.ReadFull(first, x[:size])
		_, yErr := io.ReadFull(second, y[:size])
		if xErr != nil || yErr != nil || !bytes.Equal(x[:size], y[:size]) {
			return false
		}
	}
	return true
}
