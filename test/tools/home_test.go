//go:build e2e

package tools

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/test/internal/harness"
)

// home is what the real home folder holds, less the workspace, by path.
type home map[string]entry

type entry struct {
	mode     fs.FileMode
	modified int64
	// content is the hash of a file, or of the target of a link.
	content    [sha256.Size]byte
	holdsToken bool
}

func (d *desk) readHome() home {
	d.Helper()
	found := home{}
	d.Must(filepath.WalkDir(d.Home, func(path string, item fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if path == d.Workspace {
			return fs.SkipDir
		}
		info, err := item.Info()
		if err != nil {
			return err
		}
		text, err := contentOf(path, info.Mode())
		found[path] = entry{
			info.Mode(), info.ModTime().UnixNano(), sha256.Sum256([]byte(text)), d.registry.showsToken(text),
		}
		return err
	}))
	return found
}

func contentOf(path string, mode fs.FileMode) (string, error) {
	switch mode.Type() {
	case 0:
		data, err := os.ReadFile(path)
		return string(data), err
	case fs.ModeSymlink:
		return os.Readlink(path)
	}
	return "", nil
}

// settle starts a first sandbox, and returns the home folder as it must stay from then on. A mount needs a folder, so
// that start makes an empty one for each cache of a tool that is installed but was never used. It may do nothing else.
func (d *desk) settle() home {
	d.Helper()
	before := d.readHome()
	d.inside("true")
	after := d.readHome()
	for _, path := range before.differences(after) {
		old, existed := before[path]
		if !after[path].mode.IsDir() || existed && old.mode != after[path].mode {
			d.Errorf("a start changed %s", path)
		}
	}
	return after
}

// differences returns the paths that were made, changed or removed.
func (h home) differences(after home) []string {
	both := maps.Clone(h)
	maps.Copy(both, after)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(path string) bool { return h[path] == after[path] })
}

// checkHomeIs fails the test if anything in the real home folder was made, changed or removed.
func (d *desk) checkHomeIs(before home) {
	d.Helper()
	if *unconfined {
		return
	}
	if changed := before.differences(d.readHome()); len(changed) > 0 {
		d.Errorf("%d entries of the real home folder changed, first:\n%s",
			len(changed), strings.Join(changed[:min(len(changed), 20)], "\n"))
	}
}

// checkTokenIsHidden has a sandbox print its environment, and every file of the home folder that holds the token.
func (d *desk) checkTokenIsHidden(h home) {
	d.Helper()
	script := "env"
	for path, file := range h {
		if file.holdsToken {
			script += fmt.Sprintf("; echo %[1]s:; cat %[1]s || true", harness.Quote(path))
		}
	}
	if !d.registry.showsToken(d.Plain(script)) {
		d.Fatal("the token does not show even unconfined")
	}
	if *unconfined {
		return
	}
	if out := d.Allowed("", script, d.online()); d.registry.showsToken(out) {
		d.Errorf("the sandbox saw the token:\n%s", out)
	}
}
