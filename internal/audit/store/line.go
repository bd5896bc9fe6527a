package store

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
)

// maxRecord bounds a line: six clipped texts and the sources, each byte of which JSON may spell with six.
const maxRecord = 1 << 20

const readSize = 64 << 10

// errEnough ends eachLine early, and without an error.
var errEnough = errors.New("enough lines were read")

// eachLine calls each with the lines in a part of a file, without their newlines, and with the bytes
// that they take up. A line that is too long to be a record is given as nil.
func eachLine(name string, start, stop int64, each func(line []byte, size int64) error) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return eachLineOf(f, start, stop, each)
}

// reopened is a file that is open only during each read. A reader that stalls for ever cannot keep it on the
// disk once retention has removed it.
type reopened string

var errRemoved = errors.New("the file has been removed")

func (name reopened) ReadAt(p []byte, offset int64) (int, error) {
	f, err := os.Open(string(name))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errRemoved
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(p, offset)
}

func eachLineOf(f io.ReaderAt, start, stop int64, each func(line []byte, size int64) error) error {
	return eachLineFrom(io.NewSectionReader(f, start, stop-start), int(min(stop-start, readSize)), each)
}

func eachLineFrom(r io.Reader, buffer int, each func(line []byte, size int64) error) error {
	in := bufio.NewReaderSize(r, buffer)
	var long []byte
	for {
		line, err := in.ReadSlice('\n')
		size := int64(len(line))
		if errors.Is(err, bufio.ErrBufferFull) {
			for long = append(long[:0], line...); errors.Is(err, bufio.ErrBufferFull); {
				line, err = in.ReadSlice('\n')
				if size += int64(len(line)); size <= maxRecord {
					long = append(long, line...)
				}
			}
			if line = long; size > maxRecord {
				line = nil
			}
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if size == 0 {
			return nil
		}
		if err := each(bytes.TrimSuffix(line, []byte("\n")), size); errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// A record's fields can be found without decoding it: they come in a fixed order, and since a quote
// within a text is escaped, no text can pass for a key.

// field returns what lies between the first key and the next end.
func field(line []byte, key string, end byte) []byte {
	_, rest, _ := bytes.Cut(line, []byte(key))
	return rest[:max(bytes.IndexByte(rest, end), 0)]
}

func number(digits []byte) uint64 {
	n, _ := strconv.ParseUint(string(digits), 10, 64)
	return n
}

func seqOf(line []byte) uint64 { return number(field(line, `,"seq":`, ',')) }

func isRecord(line []byte) bool {
	return bytes.HasPrefix(line, []byte(`{"v":`)) && seqOf(line) != 0 && json.Valid(line)
}

// ownerOf returns a record's sandbox, if it has one. Ids and names need no escapes.
func ownerOf(line []byte) (id, name, uid []byte) {
	owner := field(line, `sandbox":{`, '}')
	_, uid, _ = bytes.Cut(owner, []byte(`uid":`))
	return field(owner, `id":"`, '"'), field(owner, `name":"`, '"'), uid
}
