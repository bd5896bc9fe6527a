package view

import (
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// maxFollowed bounds the folders that are watched for one pattern, and its matches.
const maxFollowed = 256

// rebindReals follows the real files and sockets that may only be read or connected to. A mount holds on to the file
// that was there, while a server that restarts makes a new socket, and an editor a new file.
func (k *keeper) rebindReals() (err error) {
	k.changes.rebinding.Lock()
	defer k.changes.rebinding.Unlock()
	if k.changes.underWay.Load() {
		return nil
	}
	p := k.changes.rules.Load()
	if p == nil {
		p = k.Policy()
	}
	for _, wanted := range p.View().Real {
		if !wanted.Writable {
			err = errors.Join(err, k.rebind(p, wanted.Pattern))
		}
	}
	return err
}

func (k *keeper) rebind(p *policy.Policy, pattern string) error {
	outside := map[string]*file{}
	defer func() {
		for _, f := range outside {
			unix.Close(f.fd)
		}
	}()
	err := k.asUser(func() error {
		k.watchPattern(pattern)
		for _, name := range someMatches(pattern) {
			if f, err := openPath(name); err == nil {
				outside[name] = f
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	var bound []string
	err = k.Do(func() (err error) {
		bound, err = k.dropStale(p, pattern, outside)
		return err
	})
	for name, f := range outside {
		if err != nil || f.is(unix.S_IFLNK) || p.Covered(name) || slices.Contains(bound, name) {
			continue
		}
		readOnly := Reals{Policy: p, KernelWrites: k.KernelWrites(name)}.readOnly(name)
		// If it has gone again, another round follows.
		if err := k.BindReal(name, readOnly); err != nil && !errors.Is(err, os.ErrNotExist) {
			k.fault(name + " cannot be shown: " + err.Error() + ".")
		}
	}
	return err
}

// dropStale unmounts what the host no longer has at a pattern, and returns what needs no new mount.
func (k *keeper) dropStale(p *policy.Policy, pattern string, outside map[string]*file) (bound []string, err error) {
	var inside []string
	err = k.asUser(func() error {
		inside = someMatches(pattern)
		return nil
	})
	for _, name := range inside {
		f := k.look(name)
		if f == nil {
			continue
		}
		switch current := outside[name]; {
		case current != nil && current.onDeviceOf(f) && current.stat.Ino == f.stat.Ino:
			bound = append(bound, name)
		case !f.isMount() || p.Covered(name):
		case current == nil && !f.is(unix.S_IFDIR):
			err = errors.Join(err, f.unmount())
			k.removeMountPoint(name)
		case current != nil:
			err = errors.Join(err, f.unmount())
		}
		unix.Close(f.fd)
	}
	return bound, err
}

func someMatches(pattern string) []string {
	matches := glob.Matches(pattern)
	return matches[:min(len(matches), maxFollowed)]
}

// watchPattern watches each folder in which a match, or a folder on the way to one, can appear.
func (k *keeper) watchPattern(pattern string) {
	if name, plain := glob.Literal(pattern); plain {
		k.watchNames(Entries, name)
		return
	}
	k.watchPattern(path.Dir(pattern))
	for _, folder := range someMatches(path.Dir(pattern)) {
		k.watchFolder(folder, Entries)
	}
}
