package changes

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/layers"
	"github.com/agentd/agentd/internal/daemon/state"
)

func TestTheOldestCheckpointsGoFirst(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root, to give files away")
	}
	dir := t.TempDir()
	isLive := func(id string) bool { return id == "running" }
	s := Open(dir+"/changes", dir+"/drafts", isLive)
	for i, id := range []string{"running", "oldest", "older", "newest"} {
		about := api.Changes{ID: id, Kind: api.Checkpoint, Created: time.Unix(int64(i), 0)}
		for _, step := range []func() error{
			func() error { return s.Prepare(&about) },
			func() error { return os.WriteFile(filepath.Join(about.Folder, "pack"), make([]byte, 1<<20), 0o600) },
			func() error { return s.Publish(about, state.Process{}) },
		} {
			if err := step(); err != nil {
				t.Fatal(err)
			}
		}
	}
	for _, test := range []struct {
		size int64
		left []string
	}{{7 << 19, []string{"running", "older", "newest"}}, {1, []string{"running", "newest"}}} {
		s.bound(s.matching(func(stored) bool { return true }), layers.Bounds{Size: test.size})
		var left []string
		for _, about := range Open(dir+"/changes", dir+"/drafts", isLive).List(api.NewCaller(1, 0, 0)) {
			left = append(left, about.ID)
		}
		if !slices.Equal(left, test.left) {
			t.Errorf("within %d bytes, %q are left, and not %q", test.size, left, test.left)
		}
	}
}
