package view

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/layers"
)

// Two overlays cannot have one layer, so the sandboxes that use it share one mount.

type overlayKey struct {
	uid             uint32
	workspace, name string
}

// sharedOverlay lists the views in which one layer is mounted.
type sharedOverlay struct {
	key overlayKey
	// holders counts those views, and any that is about to be one. It is under the host's lock.
	holders int

	refresher refresher

	mu    sync.Mutex
	views []*View
}

type overlayUse struct {
	shared *sharedOverlay
	layer  *layers.Layer
}

// join returns a shared overlay, locked. Each call needs one of leave.
func (h *Host) join(key overlayKey) *sharedOverlay {
	h.mu.Lock()
	if h.overlays == nil {
		h.overlays = map[overlayKey]*sharedOverlay{}
	}
	if h.overlays[key] == nil {
		h.overlays[key] = &sharedOverlay{key: key}
	}
	shared := h.overlays[key]
	shared.holders++
	h.mu.Unlock()
	shared.mu.Lock()
	return shared
}

func (h *Host) leave(shared *sharedOverlay, v *View) {
	shared.mu.Lock()
	shared.views = slices.DeleteFunc(shared.views, func(other *View) bool { return other == v })
	shared.mu.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	shared.holders--
	if shared.holders == 0 {
		delete(h.overlays, shared.key)
	}
}

// use notes that a locked overlay is mounted in the view, unless that has been closed meanwhile.
func (v *View) use(shared *sharedOverlay, layer *layers.Layer) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.closed {
		v.uses = append(v.uses, overlayUse{shared, layer})
		shared.views = append(shared.views, v)
		shared.refresher.hold()
	}
	return !v.closed
}

func (v *View) resumeOverlay(name string) {
	shared := v.host.join(overlayKey{v.user.UID, v.workspace, name})
	defer shared.mu.Unlock()
	layer := v.host.Layers.Resume(v.user, v.workspace, name)
	v.use(shared, layer)
	_ = v.Do(func() error { // if it fails, the sandbox only misses later files
		v.keepFresh(overlayUse{shared, layer})
		return nil
	})
}

// shareOrMount gives an overlay its layer. If the fault is the layer's, as on a full disk, the sandbox gets one in
// memory instead: that shows nothing more, and loses only what a cache can lose.
func (b *builder) shareOrMount(o *overlay) error {
	shared := b.host.join(overlayKey{b.user.UID, b.workspace, o.name})
	layer, err := b.useLayer(o, shared)
	if err == nil {
		err = o.noteCovers()
	}
	used := err == nil && b.use(shared, layer)
	shared.mu.Unlock()
	if used {
		shared.refresher.forgetNames() // if it runs already, others have used the mount
		b.keepFresh(overlayUse{shared, layer})
		b.Overlays = append(b.Overlays, o.name)
		return nil
	}
	b.host.leave(shared, b.View)
	if layer != nil {
		defer layer.Release()
	}
	if err == nil {
		return errClosed
	}
	if _, unusable := errors.AsType[layerError](err); !unusable {
		return err
	}
	if err := o.mountInMemory(); err != nil {
		return err
	}
	if layer != nil {
		_ = layer.Discard() // if it stays, so does the warning
	}
	b.Warnings = append(b.Warnings, fmt.Sprintf(
		"what this sandbox writes to %s and the other caches will not be kept: %v", o.covers[0].Path, err))
	return nil
}

// layerError may be the fault of the layer alone. The overlay has been prepared.
type layerError struct{ error }

// useLayer may return a layer beside an error.
func (b *builder) useLayer(o *overlay, shared *sharedOverlay) (*layers.Layer, error) {
	for _, other := range shared.views {
		// It is held first, or it could be cleaned away between the other sandbox's end and this one's use.
		layer := b.host.Layers.Resume(b.user, b.workspace, o.name)
		tree := -1
		err := other.Do(func() (err error) {
			tree, err = unix.OpenTree(unix.AT_FDCWD, o.mountPoint(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
			return err
		})
		if errors.Is(err, errClosed) {
			layer.Release()
			other.awaitGone()
			continue
		}
		if err != nil {
			return layer, fmt.Errorf("share another sandbox's overlay: %w", err)
		}
		defer unix.Close(tree)
		if err := os.MkdirAll(o.mountPoint(), 0o700); err != nil {
			return layer, err
		}
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, o.mountPoint(), unix.MOVE_MOUNT_F_EMPTY_PATH)
		return layer, err
	}
	if err := o.prepare(); err != nil {
		return nil, err
	}
	layer, err := b.host.Layers.Use(b.user, b.workspace, o.name)
	if err != nil {
		return nil, layerError{err}
	}
	if err := o.mount(layer.Upper(), layer.Work()); err != nil {
		return layer, layerError{fmt.Errorf("their layer is damaged, or its disk is full or unfit (%w)", err)}
	}
	return layer, nil
}
