package changes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/layers"
	"github.com/agentd/agentd/internal/linux/proc"
)

// medium is the folder of the drafts' layers. overlayfs copies a file up with its owner and its mode, also one that is
// set-user-ID root on a disk where that bit does not count. So a user may reach a layer only where it does not either:
//
//	private/all/   the layers, behind a folder that only root can enter
//	layers/        a nosuid mount of those, or of a tmpfs if overlayfs cannot write to this file system
type medium string

func (m medium) mountPoint() string { return filepath.Join(string(m), "layers") }

func (m medium) mount() error {
	if _, mounted := proc.MountOf(unix.AT_FDCWD, m.mountPoint()); mounted {
		return nil
	}
	all := filepath.Join(string(m), "private/all")
	err := errors.Join(os.MkdirAll(m.mountPoint(), 0o711), os.MkdirAll(filepath.Dir(all), 0o700),
		os.MkdirAll(all, 0o711))
	if err == nil {
		err = layers.ProvideMedium(m.mountPoint(), 0o711)
	}
	if err != nil || layers.InMemory(m.mountPoint()) != "" {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, all, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("bind %s: %w", all, err)
	}
	defer unix.Close(tree)
	inert := unix.MountAttr{
		Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE,
	}
	err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &inert)
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, m.mountPoint(), unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", m.mountPoint(), err)
	}
	return nil
}
