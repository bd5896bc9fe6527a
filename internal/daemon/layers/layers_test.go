package layers

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/linux/identity"
)

var (
	dev   = identity.User{UID: 61001, GID: 61002}
	other = identity.User{UID: 61003, GID: 61003}
)

const mib = 1 << 20

type fixture struct {
	*testing.T
	*Store
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	f := &fixture{T: t, Store: Open(t.TempDir() + "/layers")}
	f.sync = func(string) error { return nil }
	t.Cleanup(func() { f.must(Unmount(f.dir)) })
	return f
}

func (f *fixture) must(errs ...error) {
	f.Helper()
	if err := errors.Join(errs...); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) use(user identity.User, workspace string) *Layer {
	f.Helper()
	l, err := f.Use(user, workspace, "layout")
	f.must(err)
	return l
}

// filled returns a layer that holds a file, and was released so long ago.
func (f *fixture) filled(user identity.User, workspace string, size int, ago time.Duration) *Layer {
	f.Helper()
	l := f.use(user, workspace)
	f.must(os.WriteFile(l.Upper()+"/file", make([]byte, size), 0o644))
	l.Release()
	setLastUse(l.dir, time.Now().Add(-ago))
	return l
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func holdsFile(l *Layer) bool { return exists(l.Upper() + "/file") }

func TestALayerIsKeptForItsUserWorkspaceAndLayout(t *testing.T) {
	f := newFixture(t)
	f.filled(dev, "/a", 1, 0)
	again := f.use(dev, "/a")
	otherLayout, err := f.Use(dev, "/a", "other")
	f.must(err)
	others := []*Layer{otherLayout, f.use(dev, "/b"), f.use(other, "/a")}
	if !holdsFile(again) || slices.ContainsFunc(others, holdsFile) {
		t.Error("the file is not in its own layer alone")
	}
	if info, err := os.Stat(f.dir); err != nil || info.Mode().Perm() != 0o700 || !isFolderOf(again.Upper(), dev.UID) {
		t.Errorf("the folders have the wrong rights: %v, %v", info, err)
	}
}

func TestOnlyAnUnusedLayerLosesItsVolatileMark(t *testing.T) {
	f := newFixture(t)
	first := f.use(dev, "/a")
	mark := first.Work() + "/work/incompat/volatile"
	f.must(os.MkdirAll(mark, 0), os.WriteFile(mark+"/dirty", nil, 0))
	f.use(dev, "/a")
	f.Store = Open(f.dir)
	resumed := f.Resume(dev, "/a", "layout")
	second := f.use(dev, "/a")
	resumed.Release()
	resumed.Release()
	if err := f.use(dev, "/a").Discard(); !errors.Is(err, errInUse) || !exists(mark) {
		t.Fatalf("a layer in use was changed: %v", err)
	}
	second.Release()
	f.use(dev, "/a")
	if exists(mark) {
		t.Error("the mark stayed")
	}
}

func TestOnlyWhatWasWrittenOutOutlastsTheBoot(t *testing.T) {
	f := newFixture(t)
	const ago = time.Hour
	settled := f.filled(dev, "/settled", 1, ago)
	for _, workspace := range []string{"/in use", "/used meanwhile", "/used later"} {
		f.filled(dev, workspace, 1, ago)
	}
	f.use(dev, "/in use")
	f.sync = func(string) error {
		f.use(dev, "/used meanwhile").Release()
		return nil
	}
	f.Close()
	if lastUse := layersIn(filepath.Dir(settled.dir))[0].lastUse; time.Since(lastUse) < ago {
		t.Error("writing it out counted as a use")
	}
	f.use(dev, "/used later").Release()
	f.filled(dev, "/failed", 1, 0)
	f.sync = func(string) error { return errors.New("the disk failed") }
	if f.settle() == nil {
		t.Error("the failure was not reported")
	}

	f.Store = Open(f.dir)
	f.boot = "the next"
	for _, workspace := range []string{"/settled", "/in use", "/used meanwhile", "/used later", "/failed"} {
		if kept := holdsFile(f.use(dev, workspace)); kept != (workspace == "/settled") {
			t.Errorf("%s was kept: %t", workspace, kept)
		}
	}
}

func TestDamageIsReplacedAndNotFollowed(t *testing.T) {
	parts := []string{"upper", "work", "work/work", "dirty", ".", "../workspace", "..", "../.."}
	for _, part := range parts {
		for _, kind := range []string{"file", "link", "nothing"} {
			t.Run(part+" "+kind, func(t *testing.T) {
				f := newFixture(t)
				outside := t.TempDir()
				f.must(os.Mkdir(outside+"/work", 0o755), os.WriteFile(outside+"/work/kept", nil, 0o644))
				damage := func() {
					path := filepath.Join(f.filled(dev, "/a", 1, 0).dir, part)
					f.must(os.RemoveAll(path))
					switch kind {
					case "file":
						f.must(os.WriteFile(path, []byte("garbage"), 0o644))
					case "link":
						f.must(os.Symlink(outside, path))
					}
				}
				damage()
				l := f.use(dev, "/a")
				resolved, err := filepath.EvalSymlinks(l.Upper())
				if err != nil || resolved != l.Upper() || !f.sound(l.dir, dev.UID) {
					t.Errorf("the layer is still damaged: %s, %v", resolved, err)
				}
				l.Release()
				damage()
				f.sweep(t.Context(), Bounds{Size: mib}, nil)
				_, err = f.CleanAll(t.Context(), dev.UID)
				f.must(err, RemoveAll(f.dir))
				if len(entries(outside)) != 1 || !exists(outside+"/work/kept") || len(entries(f.dir)) > 0 {
					t.Error("the wrong things were removed")
				}
			})
		}
	}
}

func TestClean(t *testing.T) {
	f := newFixture(t)
	a := f.filled(dev, "/a", mib, 0)
	b := f.filled(dev, "/b", 1, 0)
	others := f.filled(other, "/a", 1, 0)
	done, err := f.Clean(t.Context(), dev.UID, "/a")
	if err != nil || len(done) != 1 || done[0].Removed != 1 || done[0].Freed < mib || holdsFile(a) || !holdsFile(b) {
		t.Errorf("got %+v, %v", done, err)
	}
	b = f.use(dev, "/b")
	done, err = f.CleanAll(t.Context(), dev.UID)
	if err != nil || !slices.Equal(done, []Cleaned{{Workspace: "/b", InUse: 1}}) || !holdsFile(b) {
		t.Errorf("got %+v, %v", done, err)
	}
	f.must(b.Discard())
	if _, err := f.CleanAll(t.Context(), dev.UID); err != nil || exists(f.userDir(dev.UID)) || !holdsFile(others) {
		t.Errorf("the wrong things were removed: %v", err)
	}
}

func TestBounds(t *testing.T) {
	f := newFixture(t)
	kept := []*Layer{
		f.filled(dev, "/new", mib, time.Minute),
		f.filled(dev, "/in use", mib, 0),
		f.filled(dev, "/huge and in use", 4*mib, 0),
		f.filled(other, "/another user's", 2*mib, 3*time.Hour),
	}
	removed := []*Layer{
		f.filled(dev, "/least recent", mib, time.Hour),
		f.filled(dev, "/huge", 4*mib, 0),
		f.filled(other, "/old", 1, 48*time.Hour),
	}
	setLastUse(f.use(dev, "/in use").dir, time.Now().Add(-48*time.Hour))
	huge := f.use(dev, "/huge and in use")
	sizes := f.sweep(t.Context(), Bounds{}, nil)
	if !holdsFile(removed[1]) || !holdsFile(removed[2]) {
		t.Error("something was removed with no bound")
	}
	bounds := Bounds{Size: 5 * mib / 2, Age: 24 * time.Hour}
	sizes = f.sweep(t.Context(), bounds, sizes)
	for i, l := range slices.Concat(kept, removed) {
		if holdsFile(l) != (i < len(kept)) {
			t.Errorf("layer %d was kept: %t", i, holdsFile(l))
		}
	}
	huge.Release()
	f.filled(dev, "/new", 4*mib, 0)
	f.sweep(t.Context(), bounds, sizes)
	if holdsFile(huge) || holdsFile(kept[0]) {
		t.Error("a layer stayed that has been released, or has grown")
	}
}

func TestNothingInUseIsEverRemoved(t *testing.T) {
	f := newFixture(t)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 100 {
				l, err := f.Use(dev, "/a", "layout")
				if err != nil {
					t.Error(err)
					return
				}
				if err := os.WriteFile(l.Upper()+"/file", nil, 0o644); err != nil || !holdsFile(l) {
					t.Errorf("a layer in use is gone: %v", err)
				}
				l.Release()
				f.sweep(t.Context(), Bounds{Age: 1}, nil)
				_, err = f.CleanAll(t.Context(), dev.UID)
				if err := errors.Join(err, f.settle()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}
