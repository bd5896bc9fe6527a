package history

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
)

// ID is an object's hash, as 20 or 32 bytes.
type ID string

// The kinds of object, by the numbers that they have in a pack.
const (
	commitObject = 1
	treeObject   = 2
	blobObject   = 3
	tagObject    = 4
)

var kindNames = map[int]string{commitObject: "commit", treeObject: "tree", blobObject: "blob", tagObject: "tag"}

const (
	maxObject = 16 << 20
	maxPacks  = 512
	maxStores = 8
)

var errDamaged = errors.New("an object is missing or damaged")

type object struct {
	kind int
	data []byte
}

// id returns the hash of the size that a repository uses.
func (o object) id(size int) ID {
	sum := sha1.New()
	if size == sha256.Size {
		sum = sha256.New()
	}
	fmt.Fprintf(sum, "%s %d\x00", kindNames[o.kind], len(o.data))
	sum.Write(o.data)
	return ID(sum.Sum(nil))
}

func parseID(text []byte) (ID, bool) {
	raw, err := hex.DecodeString(string(text))
	return ID(raw), err == nil && (len(raw) == sha1.Size || len(raw) == sha256.Size)
}

// store reads a repository's objects, for the length of one search.
type store struct {
	folders []string
	packs   []*pack
	// inflater and buffer are used again for each object.
	inflater io.ReadCloser
	buffer   bufio.Reader
}

func openStore(gitDir string) *store {
	s := &store{folders: []string{path.Join(gitDir, "objects")}}
	for i := 0; i < len(s.folders); i++ {
		folder := s.folders[i]
		s.openPacks(path.Join(folder, "pack"))
		alternates, _, _ := readFile(path.Join(folder, "info/alternates"), 64<<10) // most have none
		for other := range strings.SplitSeq(strings.TrimSpace(string(alternates)), "\n") {
			if !path.IsAbs(other) {
				other = path.Join(folder, other)
			}
			if other != folder && len(s.folders) < maxStores {
				s.folders = append(s.folders, other)
			}
		}
	}
	return s
}

func (s *store) openPacks(folder string) {
	for _, entry := range list(folder) {
		name, isIndex := strings.CutSuffix(entry.Name(), ".idx")
		if !isIndex || len(s.packs) == maxPacks {
			continue
		}
		if p, err := openPack(path.Join(folder, name)); err == nil {
			s.packs = append(s.packs, p)
		}
	}
}

func (s *store) close() {
	for _, p := range s.packs {
		p.close()
	}
}

// read returns an object only if it has that hash, so that it does not matter who wrote it.
func (s *store) read(id ID) (object, error) {
	for _, p := range s.packs {
		offset, found := p.find(id)
		if !found {
			continue
		}
		if o, err := p.read(s, offset, len(id)); err == nil && o.id(len(id)) == id {
			return o, nil
		}
	}
	name := hex.EncodeToString([]byte(id))
	for _, folder := range s.folders {
		if o, err := s.readLoose(path.Join(folder, name[:2], name[2:])); err == nil && o.id(len(id)) == id {
			return o, nil
		}
	}
	return object{}, errDamaged
}

func (s *store) readLoose(name string) (object, error) {
	f, err := openRegular(name)
	if err != nil {
		return object{}, err
	}
	defer f.Close()
	s.buffer.Reset(f)
	content, err := s.inflate()
	header, data, _ := bytes.Cut(content, []byte{0})
	for kind, name := range kindNames {
		if bytes.HasPrefix(header, []byte(name+" ")) {
			return object{kind, data}, err
		}
	}
	return object{}, errDamaged
}

// inflate reads one compressed stream from s.buffer. What is too large is cut short, and so fails its hash.
func (s *store) inflate() (_ []byte, err error) {
	if used, ok := s.inflater.(zlib.Resetter); ok {
		err = used.Reset(&s.buffer, nil)
	} else {
		s.inflater, err = zlib.NewReader(&s.buffer)
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(s.inflater, maxObject))
}

// openRegular opens no pipe or device that has been put in a file's place.
func openRegular(name string) (*os.File, error) {
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil, errDamaged
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(errDamaged, f.Close())
	}
	return f, nil
}

// readFile returns the start of a file, and how the file was once that had been read.
func readFile(name string, limit int64) ([]byte, fs.FileInfo, error) {
	f, err := openRegular(name)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, limit))
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	return content, info, err
}

// list returns some of a folder's entries, or none.
func list(folder string) []fs.DirEntry {
	dir, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(maxTips) // an empty folder gives an error
	return entries
}
