package sensitive

import (
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"
)

// Walk visits what lies up to depth levels beneath dir, the nearest first, and enters the folders
// for which visit returns true. It follows no symlink, passes over what it may not list, and
// reports whether it ended before the deadline.
func Walk(dir string, depth int, deadline time.Time, visit func(name string, entry fs.DirEntry) bool) bool {
	for level := []string{dir}; depth > 0 && len(level) > 0; depth-- {
		var next []string
		for _, dir := range level {
			f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
			if err != nil {
				continue
			}
			for err == nil && time.Now().Before(deadline) {
				var entries []fs.DirEntry
				entries, err = f.ReadDir(1024)
				for _, entry := range entries {
					if name := path.Join(dir, entry.Name()); visit(name, entry) && entry.IsDir() {
						next = append(next, name)
					}
				}
			}
			f.Close()
			if err == nil { // the deadline came before the folder's end
				return false
			}
		}
		level = next
	}
	return true
}
