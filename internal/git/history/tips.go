package history

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxTips     = 10_000
	maxRefsFile = 8 << 20
)

// tipFinder gathers what a repository's branches, tags and stashes point at. Nothing can set a file's time of change,
// so one that has not changed since the start holds none of the sandbox's commits.
type tipFinder struct {
	before time.Time
	tips   []ID
	seen   map[ID]bool
	// budget counts down the files and folders that are looked at.
	budget int
}

// findTips has the likeliest first.
func findTips(gitDir string, before time.Time) []ID {
	f := tipFinder{before: before, seen: map[ID]bool{}, budget: maxTips}
	folders := []string{gitDir}
	for _, worktree := range list(path.Join(gitDir, "worktrees")) {
		folders = append(folders, path.Join(gitDir, "worktrees", worktree.Name()))
	}
	f.addFolder(path.Join(gitDir, "refs/heads"))
	for _, folder := range folders {
		for _, name := range []string{"HEAD", "ORIG_HEAD", "MERGE_HEAD", "FETCH_HEAD"} {
			f.addText(path.Join(folder, name), 0)
		}
		f.addTables(path.Join(folder, "reftable"))
	}
	f.addText(path.Join(gitDir, "logs/refs/stash"), 1)
	f.addText(path.Join(gitDir, "packed-refs"), 0)
	for _, entry := range list(path.Join(gitDir, "refs")) {
		if entry.Name() != "heads" {
			f.addEntry(path.Join(gitDir, "refs", entry.Name()), entry.IsDir())
		}
	}
	return f.tips
}

func (f *tipFinder) add(id ID) {
	if !f.seen[id] && len(f.tips) < maxTips {
		f.seen[id] = true
		f.tips = append(f.tips, id)
	}
}

// read returns nothing for a file that has changed since the start.
func (f *tipFinder) read(name string) []byte {
	f.budget--
	if f.budget < 0 {
		return nil
	}
	content, info, err := readFile(name, maxRefsFile)
	if err != nil {
		return nil
	}
	stat, known := info.Sys().(*syscall.Stat_t)
	if !known || !time.Unix(stat.Ctim.Unix()).Before(f.before) {
		return nil
	}
	return content
}

func (f *tipFinder) addFolder(folder string) {
	f.budget--
	for _, entry := range list(folder) {
		if f.budget > 0 {
			f.addEntry(path.Join(folder, entry.Name()), entry.IsDir())
		}
	}
}

func (f *tipFinder) addEntry(name string, isFolder bool) {
	if isFolder {
		f.addFolder(name)
	} else {
		f.addText(name, 0)
	}
}

// addText takes one field of each line.
func (f *tipFinder) addText(name string, field int) {
	for line := range bytes.Lines(f.read(name)) {
		fields := bytes.Fields(line)
		if len(fields) <= field {
			continue
		}
		if id, ok := parseID(fields[field]); ok {
			f.add(id)
		}
	}
}

func (f *tipFinder) addTables(folder string) {
	for _, entry := range slices.Backward(list(folder)) {
		if strings.HasSuffix(entry.Name(), ".ref") {
			f.addTable(f.read(path.Join(folder, entry.Name())))
		}
	}
}

// addTable reads the blocks of refs with which a reftable begins; see git's technical/reftable.
func (f *tipFinder) addTable(table []byte) {
	const headerSize, blockHeader = 24, 4
	if len(table) < 2*headerSize || !bytes.HasPrefix(table, []byte("REFT")) {
		return
	}
	at, idSize := headerSize, sha1.Size
	if table[4] == 2 { // this version names its hash
		if string(table[at:at+4]) == "s256" {
			idSize = sha256.Size
		}
		at += 4
	}
	for start := 0; at+blockHeader < len(table) && table[at] == 'r'; start = at {
		end := start + bigEndian(table[at+1:at+blockHeader])
		if end > len(table) || end < at+blockHeader+2 {
			return
		}
		recordsEnd := end - 2 - 3*bigEndian(table[end-2:end])
		f.addRecords(bytes.NewBuffer(table[at+blockHeader:max(recordsEnd, at+blockHeader)]), idSize)
		at = len(table) - len(bytes.TrimLeft(table[end:], "\x00"))
	}
}

func (f *tipFinder) addRecords(in *bytes.Buffer, idSize int) {
	const plain, peeled, symbolic = 1, 2, 3
	number := func() int {
		n, _ := readNumber(in) // what is damaged gives ids that lead nowhere
		return int(n)
	}
	for in.Len() > 0 {
		number() // how much of its name it shares with the last
		sizeAndKind := number()
		in.Next(sizeAndKind >> 3)
		number() // when it was set
		switch kind := sizeAndKind & 7; kind {
		case plain, peeled:
			if ids := in.Next(kind * idSize); len(ids) >= idSize {
				f.add(ID(ids[:idSize]))
			}
		case symbolic:
			in.Next(number())
		}
	}
}

func bigEndian(digits []byte) (number int) {
	for _, b := range digits {
		number = number<<8 | int(b)
	}
	return number
}

// GitDirOf returns the git folder that the worktree at top shares with its others, or "" if top is none's.
func GitDirOf(top string) string {
	dir := path.Join(top, ".git")
	if _, err := os.Lstat(dir); err != nil {
		return ""
	}
	return followPointer(path.Join(followPointer(dir, dir, "gitdir: "), "commondir"), "", "")
}

// followPointer returns the folder that a file names, or else fallback, or without one the file's own folder.
func followPointer(file, fallback, prefix string) string {
	content, _, err := readFile(file, syscall.PathMax)
	name := strings.TrimPrefix(strings.TrimSpace(string(content)), prefix)
	switch {
	case err != nil:
		return cmp.Or(fallback, path.Dir(file))
	case path.IsAbs(name):
		return path.Clean(name)
	}
	return path.Join(path.Dir(file), name)
}
