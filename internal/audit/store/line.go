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

// format is the v of every record.
const format = 1

// maxRecord bounds a line: six clipped texts and the sources, each byte of which JSON may spell with six.
const maxRecord = 1 << 20

const readSize = 64 << 10

// errEnough ends eachLine early, and without an error.
var errEnough = errors.New("enough lines were read")

// reopened is a file that is open only during each read. A reader that stalls for ever cannot keep it on the
// disk once retention has removed it.
type reopened string

var errRemoved = errors.New("the file has been removed")

func (name reopened) ReadAt(p []byte, offset int64) (int, error) {
	f, err := os.Open(string(name))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errRemoved
	}
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(p, offset)
}

// eachLine calls each with the lines of r, without their newlines, and with the bytes that they take up.
// A line that is too long to be a record is given as nil.
func eachLine(r io.Reader, buffer int, each func(line []byte, size int64) error) error {
	in := bufio.NewReaderSize(r, buffer)
	for {
		line, size, err := readLine(in)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if size == 0 {
			return nil
		}
		err = each(bytes.TrimSuffix(line, []byte("\n")), size)
		if errors.Is(err, errEnough) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// readLine copies only a line that is longer than the buffer.
func readLine(in *bufio.Reader) (line []byte, size int64, err error) {
	line, err = in.ReadSlice('\n')
	size = int64(len(line))
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var more []byte
		more, err = in.ReadSlice('\n')
		size += int64(len(more))
		line = append(line, more...)
		if size > maxRecord {
			line = nil
		}
	}
	return line, size, err
}

// A record's fields can be found without decoding it. Since a quote within a text is escaped, no text can pass for
// a key. But a label can have any key, so a line is split after the sandbox's object, which holds the labels.

// splitOwner returns a record's sandbox, if it has one, and a text that holds all the fields after that.
func splitOwner(line []byte) (owner, rest []byte) {
	head, rest, found := bytes.Cut(line, []byte(`},"kind":"`))
	if !found {
		return nil, line
	}
	_, owner, _ = bytes.Cut(head, []byte(`sandbox":{`))
	return owner, line[len(line)-len(rest)-len(`,"kind":"`):]
}

// fact is [field] for a key that follows the sandbox.
func fact(line []byte, key string, end byte) []byte {
	_, rest := splitOwner(line)
	return field(rest, key, end)
}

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
	owner, _ := splitOwner(line)
	names, rest, _ := bytes.Cut(owner, []byte(`"uid":`))
	uid, _, _ = bytes.Cut(rest, []byte(","))
	return field(names, `id":"`, '"'), field(names, `name":"`, '"'), uid
}

// beforeLabels returns the other fields of a record's sandbox.
func beforeLabels(line []byte) []byte {
	owner, _ := splitOwner(line)
	fields, _, _ := bytes.Cut(owner, []byte(`"labels":{`))
	return fields
}

// labelsOf returns the labels of a record's sandbox, if it has any.
func labelsOf(line []byte) []byte {
	owner, _ := splitOwner(line)
	_, labels, _ := bytes.Cut(owner, []byte(`"labels":{`))
	return labels
}
