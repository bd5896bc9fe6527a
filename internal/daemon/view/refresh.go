package view

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// overlayfs expects its lower layers to stay as they are, but a user fetches outside what a sandbox was refused. Two
// things would hide that: the kernel remembers that a name was missing, and a folder that a sandbox has made is opaque.

const (
	// A pause between two rounds is pauseFactor times the CPU time that the first took, or minPause if that is more.
	minPause    = 2 * time.Second
	pauseFactor = 200
	// startPatience is how long a start waits for the walk that follows the sandbox before it.
	startPatience = 50 * time.Millisecond
)

// refresher lets the host's later files show through one shared overlay.
type refresher struct {
	mu    sync.Mutex
	views int
	// stop is nil unless it runs. The rest is valid only then.
	stop context.CancelFunc
	root int // of one of the overlay's mounts
	walk walk
}

func coversNote(mountPoint string) string { return mountPoint + ".covers" }

// noteCovers writes down which real folder each of the layer's stands for, where the next daemon finds it too.
func (o *overlay) noteCovers() error {
	var fields []string
	for _, c := range o.covers {
		fields = append(fields, "./"+o.subfolder(c), c.Path)
	}
	return os.WriteFile(coversNote(o.mountPoint()), []byte(strings.Join(fields, "\x00")), 0o600)
}

func readCovers(mountPoint string) (map[string]string, error) {
	note, err := os.ReadFile(coversNote(mountPoint))
	covers := map[string]string{}
	for fields := strings.Split(string(note), "\x00"); len(fields) >= 2; fields = fields[2:] {
		covers[fields[0]] = fields[1]
	}
	return covers, err
}

// hold counts a view that has the overlay mounted. Each call needs one of release.
func (r *refresher) hold() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.views++
}

// release returns the walk that is due if that view was the last.
func (r *refresher) release() (last walk, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.views--
	if r.views > 0 || r.stop == nil {
		return walk{}, false
	}
	r.stop()
	r.stop = nil
	unix.Close(r.root)
	last = r.walk
	last.idle = true
	return last, true
}

// keepFresh starts an overlay's refresher, unless that runs. Call it inside the view.
func (v *View) keepFresh(use overlayUse) {
	r := &use.shared.refresher
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.views == 0 || r.stop != nil {
		return
	}
	mountPoint := v.own("overlays", use.shared.key.name)
	covers, err := readCovers(mountPoint)
	if err == nil {
		r.root, err = unix.Open(mountPoint, unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		slog.Warn("files that are added to a real cache may not show in its sandboxes", "workspace", v.workspace,
			"error", err)
		return
	}
	w := walk{user: v.user, upper: use.layer.Upper(), covers: covers}
	ctx, stop := context.WithCancel(context.Background())
	r.walk, r.stop = w, stop
	// They are apart, so that a large layer or a hung mount delays only the walk.
	go repeat(ctx, r.forgetNames)
	go repeat(ctx, func() { w.run(ctx) })
}

func repeat(ctx context.Context, work func()) {
	for pause := minPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			pause = max(minPause, pauseFactor*cpuTimeOf(work))
		}
	}
}

func cpuTimeOf(work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before) // every kernel has this clock
	work()
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return time.Duration(after.Nano() - before.Nano())
}

// forgetNames makes the kernel look up anew each name of the overlay's that is not in use. It does so whenever a file
// system is reconfigured, even with no change. overlayfs writes nothing out for that unless it becomes read-only.
func (r *refresher) forgetNames() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil {
		return
	}
	config, err := unix.Fspick(r.root, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err == nil {
		err = unix.FsconfigReconfigure(config)
		unix.Close(config)
	}
	if err != nil {
		slog.Debug("cannot refresh a cache", "layer", r.walk.upper, "error", err)
	}
}

// Refresh lets a command that is about to enter the view find the names that others have missed in its caches.
func (v *View) Refresh() {
	v.mu.RLock()
	uses := v.uses
	v.mu.RUnlock()
	for _, use := range uses {
		use.shared.refresher.forgetNames()
	}
}

// stopRefreshing starts the last walk of each layer that no other view uses. wait returns when those have ended, or
// have been given up.
func (v *View) stopRefreshing(uses []overlayUse) (wait func()) {
	var walks sync.WaitGroup
	ctx, cancel := context.WithTimeout(context.Background(), maxWalkTime)
	for _, use := range uses {
		last, due := use.shared.refresher.release()
		if due {
			walks.Go(func() { last.run(ctx) })
		}
	}
	go func() {
		walks.Wait()
		cancel()
	}()
	return func() {
		defer cancel()
		select {
		case <-ctx.Done():
		case <-v.hurry:
		}
	}
}

// awaitGone waits for a closed view's mounts to go, and briefly for its last walks.
func (v *View) awaitGone() {
	select {
	case <-v.gone:
		return
	case <-time.After(startPatience):
	}
	select {
	case <-v.gone:
	case v.hurry <- struct{}{}:
		<-v.gone
	}
}
