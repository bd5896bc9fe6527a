package layers

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/agentd/agentd/internal/linux/filetree"
)

// Bounds hold for each user. Zero means no bound.
type Bounds struct {
	// Size is how much of the disk all of the user's layers may take.
	Size int64
	// Age is how long a layer is kept after its last use.
	Age time.Duration
}

// sweep holds all users' layers to the bounds once.
type sweep struct {
	*Store
	bounds Bounds
	// earlier has the sizes that the last sweep found. They hold for as long as a layer is not used.
	earlier, sizes map[stored]int64
}

// sweep returns the sizes for the next one.
func (s *Store) sweep(ctx context.Context, bounds Bounds, earlier map[stored]int64) map[stored]int64 {
	w := sweep{Store: s, bounds: bounds, earlier: earlier, sizes: map[stored]int64{}}
	for _, uid := range s.uids() {
		w.bound(ctx, uid)
	}
	return w.sizes
}

func (w sweep) bound(ctx context.Context, uid uint32) {
	unlock := w.lockRemovals(uid)
	defer unlock()
	defer w.prune(uid)
	workspaceDirs, _ := w.contents(uid)
	all := layersIn(workspaceDirs...)
	slices.SortFunc(all, func(a, b stored) int { return a.lastUse.Compare(b.lastUse) })

	var kept []stored
	var total int64
	for _, layer := range all {
		boot := dirtySince(layer.dir)
		switch {
		case boot != "" && boot != w.boot:
			w.evict(ctx, uid, layer, "the machine went down before it was written out")
		case w.bounds.Age > 0 && time.Since(layer.lastUse) > w.bounds.Age && !w.inUse(layer.dir):
			w.evict(ctx, uid, layer, "it is older than caches.age")
		case w.bounds.Size == 0:
		case w.measure(ctx, layer) > w.bounds.Size: // no room that others give up would be enough
			w.evict(ctx, uid, layer, "it is larger than caches.size")
		default:
			kept = append(kept, layer)
			total += w.sizes[layer]
		}
	}
	for _, layer := range kept {
		if total <= w.bounds.Size {
			break
		}
		if w.inUse(layer.dir) {
			continue
		}
		w.evict(ctx, uid, layer, "the user's layers are larger than caches.size")
		total -= w.sizes[layer]
	}
}

// measure notes a layer's size, and returns it. Of one that changes meanwhile it may see only a part.
func (w sweep) measure(ctx context.Context, layer stored) int64 {
	size, known := w.earlier[layer]
	if !known || w.inUse(layer.dir) {
		size, _ = filetree.Size(ctx, layer.dir)
	}
	w.sizes[layer] = size
	return size
}

func (w sweep) evict(ctx context.Context, uid uint32, layer stored, because string) {
	if ctx.Err() != nil {
		return
	}
	log := slog.With("uid", uid, "workspace", workspaceOf(filepath.Dir(layer.dir)), "because", because)
	freed, err := w.remove(ctx, layer.dir)
	switch {
	case errors.Is(err, errInUse):
		log.Warn("a layer of caches will be removed once its sandboxes have ended")
	case err == nil:
		log.Info("removed a layer of caches", "bytes", freed)
	case ctx.Err() == nil:
		log.Error("cannot remove a layer of caches", "error", err)
	}
}
