package shipped

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

// maxLine leaves room for the Collector, which writes a batch of records on one line.
const maxLine = 64 << 20

// file can be read any number of times.
type file struct {
	name   string
	source *os.File
	size   int64
	first  time.Time // of its first record, if it has one

	// These are of the last reading. The fault is that of the first bad line, and cut says why it ended early.
	badLines   uint64
	fault, cut error
}

func openFile(name string) (*file, error) {
	source := os.Stdin
	if name == "-" {
		name = "the standard input"
	} else {
		var err error
		if source, err = os.Open(name); err != nil {
			return nil, err
		}
	}
	info, err := source.Stat()
	if err == nil && info.Mode().IsRegular() {
		return &file{name: name, source: source, size: info.Size()}, nil
	}
	defer source.Close()
	f, err := spool(name, source)
	if err != nil {
		return nil, fmt.Errorf("copy %s to a temporary file: %w", name, err)
	}
	return f, nil
}

// spool copies a pipe to a file that has no name.
func spool(name string, pipe io.Reader) (*file, error) {
	copied, err := os.CreateTemp("", "agentctl-")
	if err != nil {
		return nil, err
	}
	f := &file{name: name, source: copied}
	err = os.Remove(copied.Name())
	if err == nil {
		f.size, err = io.Copy(copied, pipe)
	}
	if err != nil {
		copied.Close()
		return nil, err
	}
	return f, nil
}

// content undoes the compression of the log's own files, and logrotate's.
func (f *file) content() (io.ReadCloser, error) {
	raw := bufio.NewReader(io.NewSectionReader(f.source, 0, f.size))
	magic, _ := raw.Peek(4) // a shorter file is not compressed, and an error comes again
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(raw)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		unpacked, err := zstd.NewReader(raw, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return unpacked.IOReadCloser(), nil
	}
	return io.NopCloser(raw), nil
}

// each passes over what is no record, and leaves that to [file.damage].
func (f *file) each(each func(*audit.Event, []byte) error) error {
	content, err := f.content()
	if err != nil {
		return fmt.Errorf("read %s: %w", f.name, err)
	}
	defer content.Close()
	lines := bufio.NewScanner(transform.NewReader(content, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	f.badLines = 0
	number := 1
	for ; lines.Scan(); number++ {
		records, fault := decodeLine(lines.Bytes())
		if fault != nil {
			f.skip(number, fault)
		}
		for _, r := range records {
			if err := each(r.event, r.json); err != nil {
				return err
			}
		}
	}
	if err := lines.Err(); err != nil {
		f.cut = fmt.Errorf("%s:%d: the rest of the file cannot be read: %w", f.name, number, err)
	}
	return nil
}

func (f *file) skip(number int, why error) {
	if f.badLines == 0 {
		f.fault = fmt.Errorf("%s:%d: %w", f.name, number, why)
	}
	f.badLines++
}

func (f *file) damage() error {
	if f.cut != nil || f.badLines == 0 {
		return f.cut
	}
	return fmt.Errorf("%w (%s left out)", f.fault, text.Count(f.badLines, "line was", "lines were"))
}
