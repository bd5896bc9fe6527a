package follow

import (
	"os"
	"testing"
	"time"
)

func TestWatchesOfOneFolderAreIndependent(t *testing.T) {
	var f Follower
	defer f.Close()
	dir := t.TempDir()
	folder, err := os.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	watchFor := func(names ...string) (chan struct{}, func()) {
		wake := make(chan struct{}, 1)
		stop, err := f.Watch(int(folder.Fd()), Entries, wake, names...)
		if err != nil {
			t.Fatal(err)
		}
		return wake, stop
	}
	makeAndAwait := func(name string, wake chan struct{}) {
		if err := os.Mkdir(dir+"/"+name, 0o700); err != nil {
			t.Fatal(err)
		}
		select {
		case <-wake:
		case <-time.After(time.Minute):
			t.Fatalf("%s was not reported", name)
		}
	}
	named, stopNamed := watchFor("b")
	defer stopNamed()
	all, stopAll := watchFor()
	makeAndAwait("a", all)
	if len(named) > 0 {
		t.Error("another name was reported")
	}
	stopAll()
	makeAndAwait("b", named)
}
