package view

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

func TestLayingACoverFollowsNoLink(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	of := func(path string, format uint16) *file {
		stat := unix.Statx_t{Mode: format | 0o700, Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}
		return &file{path: path, stat: stat}
	}
	link := entry{file: of("/c/link", unix.S_IFLNK), shown: true, content: []byte(dir)}
	for name, second := range map[string]string{"beneath": "/c/link/planted", "over": "/c/link"} {
		c := &cover{Cover: policy.Cover{Path: "/c"}, folder: of("/c", unix.S_IFDIR)}
		c.entries = []entry{link, {file: of(second, unix.S_IFREG), shown: true}}
		if err := lay(c, filepath.Join(dir, name)); err == nil {
			t.Errorf("a file was laid %s a link", name)
		}
		if target, err := os.Readlink(filepath.Join(dir, name, "link")); target != dir {
			t.Errorf("the link itself was not laid: %v", err)
		}
	}
	if _, err := os.Lstat(filepath.Join(dir, "planted")); err == nil {
		t.Error("a file was made where the link leads")
	}
}
