package draft

import (
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/workspace/change"
)

// The attributes by which overlayfs notes that a folder was made anew, renamed, or copied up.
const (
	opaqueMark   = "trusted.overlay.opaque"
	redirectMark = "trusted.overlay.redirect"
	originMark   = "trusted.overlay.origin"
)

// ReadMarks is for a thread with the rights that the overlay has over its layers. It opens only folders.
func ReadMarks(about api.Changes) ([]api.Mark, error) {
	marks, disk := []api.Mark{}, &change.Disk{}
	value := make([]byte, unix.PathMax)
	read := func(dir *os.File, name string) []byte {
		size, _ := unix.Fgetxattr(int(dir.Fd()), name, value) // most folders have none
		return append([]byte{}, value[:max(size, 0)]...)
	}
	for queue := append([]string{}, about.Layers...); len(queue) > 0; queue = queue[1:] {
		dir, err := disk.OpenToList(queue[0])
		if change.IsMissing(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		m := api.Mark{Folder: []byte(queue[0]), Opaque: string(read(dir, opaqueMark)) == "y"}
		m.Redirect, m.Origin = read(dir, redirectMark), read(dir, originMark)
		if m.Opaque || len(m.Redirect)+len(m.Origin) > 0 {
			marks = append(marks, m)
		}
		entries, err := dir.ReadDir(-1)
		dir.Close()
		if err != nil && !change.IsMissing(err) {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Type() == fs.ModeDir && len(queue[0]) < 2*change.MaxPath {
				queue = append(queue, path.Join(queue[0], entry.Name()))
			}
		}
	}
	return marks, nil
}
