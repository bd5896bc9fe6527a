// Package draft reads what a sandbox has left in the upper layers of its overlays.
package draft

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/internal/workspace/change"
)

// The files of a draft's own; see [change.Record].
const startFile, indexFile = "start", "index"

// start is all that is noted beforehand, so that a draft begins as quickly in any tree. Of any other file, its ctime
// tells whether it has changed outside since.
type start struct {
	Time change.Time
	// Refs are by git folder, and Texts has its settings and its stashes, by path. With these, and the index,
	// changes on both sides can be merged.
	Refs  map[string]change.RefFiles
	Texts map[string]string
}

// Begin comes just before a draft's first process. It starts no goroutine, so a thread with the user's rights will do.
// The draft need not wait for the rest of the work, which it returns.
func Begin(about api.Changes) (rest func(), _ error) {
	r := change.Unlocked(about)
	for i, root := range r.Roots {
		if err := copyAttributes(r, root, r.Layers[i]); err != nil {
			return nil, err
		}
	}
	s := start{Time: change.Now(), Refs: map[string]change.RefFiles{}, Texts: map[string]string{}}
	for _, gitDir := range r.GitDirs {
		files, err := r.ReadRefFiles(gitDir)
		if err != nil {
			return nil, err
		}
		s.Refs[gitDir] = files
		for _, name := range []string{gitDir + "/config", gitDir + "/logs/refs/stash"} {
			s.Texts[name] = r.TextAt(name, settings.MaxSize)
		}
	}
	if err := change.Store(r, startFile, s, !r.Throwaway); err != nil {
		return nil, err
	}
	index, err := r.Look(path.Join(r.GitDir, "index"))
	if err != nil || r.GitDir == "" || r.Throwaway || index.Kind != change.File {
		return func() {}, nil
	}
	content, err := r.Read(index) // git replaces the file, and never changes it
	if err != nil {
		return func() {}, nil
	}
	return func() { keepIndex(r, content) }, nil
}

// keepIndex may fail, since the index can be merged without.
func keepIndex(r *change.Record, content *change.Reader) {
	defer content.Close()
	next, err := os.OpenFile(r.File(indexFile+".new"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return
	}
	defer next.Close()
	if content.CopyTo(next) == nil && next.Sync() == nil {
		_ = os.Rename(next.Name(), r.File(indexFile))
	}
}

// copyAttributes does for the top of a layer what overlayfs does for each folder beneath it.
func copyAttributes(r *change.Record, root, layer string) error {
	e, err := r.Look(root)
	if err != nil || e.Attributes == "" {
		return err
	}
	fd, err := r.Open(layer, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return e.Attributes.Give(fd)
}
