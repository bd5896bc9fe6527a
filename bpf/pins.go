package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Mounted reports whether dir is a BPF file system, as it is from [Load] to [Unload].
func Mounted(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.BPF_FS_MAGIC
}

func mount(dir string) error {
	if Mounted(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	err := unix.Mount("agentd", dir, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700")
	if err != nil {
		return fmt.Errorf("mount a BPF file system at %s: %w", dir, err)
	}
	return nil
}

// Unload removes the pins, and with them the LSM and tracepoint programs. The network programs go with
// their cgroup.
func Unload(pins string) error {
	if !Mounted(pins) {
		return nil
	}
	// The mount may live on in other namespaces, so the pins are removed one by one.
	entries, err := os.ReadDir(pins)
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".debug") { // the kernel's own
			err = errors.Join(err, os.RemoveAll(filepath.Join(pins, e.Name())))
		}
	}
	return errors.Join(err, unix.Unmount(pins, unix.MNT_DETACH), os.Remove(pins))
}

// programSet is programs that work only together. Their links are pinned in one folder, which is named for
// their version, so that an earlier daemon's can stay in force until these are.
type programSet struct {
	prefix, version string
	// attach fills an empty folder. detach removes a folder, which need not exist.
	attach, detach func(dir string) error
}

// attachSet returns the set's folder. It attaches the programs unless that exists.
func (k *Kernel) attachSet(set programSet) (string, error) {
	// The pid namespace is built into the programs when they are loaded.
	dir := filepath.Join(k.pins, fmt.Sprintf("%s%s-%d-%d", set.prefix, set.version, k.pidLevel, k.pidNamespace))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	// The folder gets its name only when every program is in it.
	draft := dir + "-draft"
	if err := set.detach(draft); err != nil {
		return "", err
	}
	if err := os.Mkdir(draft, 0o700); err != nil {
		return "", err
	}
	if err := set.attach(draft); err != nil {
		return "", errors.Join(err, set.detach(draft))
	}
	return dir, os.Rename(draft, dir)
}

// detachSet detaches every version of a set but that in the folder keep.
func (k *Kernel) detachSet(set programSet, keep string) error {
	entries, err := os.ReadDir(k.pins)
	for _, e := range entries {
		if dir := filepath.Join(k.pins, e.Name()); strings.HasPrefix(e.Name(), set.prefix) && dir != keep {
			err = errors.Join(err, set.detach(dir))
		}
	}
	return err
}
