// Package draft reads what a sandbox has left in the upper layers of its overlays.
package draft

import (
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/internal/workspace/change"
)

const startFile = "start"

// start is all that is noted beforehand, so that a draft begins as quickly in any tree. Of any other file, its ctime
// tells whether it has changed outside since.
type start struct {
	Time change.Time
	// Refs are by git folder, and Settings by the path of its config. With these, changes on both sides can be merged.
	Refs     map[string]change.RefFiles
	Settings map[string]string
}

// Begin comes just before a draft's first process. It starts no goroutine, so a thread with the user's rights will do.
func Begin(about api.Changes) error {
	r := change.Unlocked(about)
	for i, root := range r.Roots {
		if err := copyAttributes(r, root, r.Layers[i]); err != nil {
			return err
		}
	}
	s := start{Time: change.Now(), Refs: map[string]change.RefFiles{}, Settings: map[string]string{}}
	for _, gitDir := range r.GitDirs {
		files, err := r.ReadRefFiles(gitDir)
		if err != nil {
			return err
		}
		s.Refs[gitDir] = files
		s.Settings[path.Join(gitDir, "config")] = r.TextAt(path.Join(gitDir, "config"), settings.MaxSize)
	}
	return change.Store(r, startFile, s, !r.Throwaway)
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
