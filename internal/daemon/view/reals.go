package view

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// maxFollowed bounds the folders that are watched for one pattern, and its matches.
const maxFollowed = 256

// rebindReals follows the real paths. A mount holds on to the file that was there, while a server that restarts makes a
// new socket, an editor a new file, and a build a new folder.
func (k *keeper) rebindReals() (err error) {
	k.changes.rebinding.Lock()
	defer k.changes.rebinding.Unlock()
	if k.changes.underWay.Load() {
		return nil
	}
	p := k.rules()
	for _, wanted := range p.View().Real {
		err = errors.Join(err, k.rebind(p, wanted.Pattern))
	}
	return err
}

func (k *keeper) realsAt(p *policy.Policy, name string) Reals {
	return Reals{Policy: p, KernelWrites: k.KernelWrites(name), following: true}
}

// needsMount is false for what shows as it should through a real folder around it, where the sandbox may replace it.
func (k *keeper) needsMount(p *policy.Policy, name string) bool {
	r, around := k.realsAt(p, name), path.Dir(name)
	return !p.OnOwnMount(name) && (p.Covered(around) || r.readOnly(around) && !r.readOnly(name))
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
			f, err := openPath(name)
			switch {
			case err != nil:
			case f.is(unix.S_IFLNK):
				unix.Close(f.fd)
			default:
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
		bound, err = k.dropGone(p, pattern, outside)
		return err
	})
	for name, f := range outside {
		if err != nil || !k.needsMount(p, name) || slices.Contains(bound, name) {
			continue
		}
		// If it has gone again, another round follows.
		if err := k.bind(context.Background(), k.realsAt(p, name), f); err != nil && !errors.Is(err, os.ErrNotExist) {
			k.fault(name + " cannot be shown: " + err.Error() + ".")
		}
	}
	return err
}

// dropGone deals with the mounts of what the host no longer has at a pattern, and returns what needs no new mount.
func (k *keeper) dropGone(p *policy.Policy, pattern string, outside map[string]*file) (bound []string, err error) {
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
		case p.Drafted(name):
		case current != nil && k.isThere(current, f, !k.realsAt(p, name).readOnly(name)):
			bound = append(bound, name)
		case current != nil || !f.isMount() || p.Covered(name) || !p.Covered(path.Dir(name)):
		case p.File(policy.Write, name).Allowed:
			// Without the mount, writes would seem to work, and stay in the cover.
			_ = makeReadOnly(f) // it fails for a file that is open for writing, which stays usable anywhere
		case !f.is(unix.S_IFDIR):
			err = errors.Join(err, f.unmount())
			k.removeMountPoint(name)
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
		k.watchNames(follow.Entries, name)
		return
	}
	k.watchPattern(path.Dir(pattern))
	for _, folder := range someMatches(path.Dir(pattern)) {
		k.watchFolder(folder, follow.Entries)
	}
}
