package replay

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/workspace/change"
)

const (
	// maxSingleSyncs is the number of moves from which it is quicker to write out the whole file system, with all
	// that other programs have left there.
	maxSingleSyncs = 2000
	// syncers wait at once, so that they share the journal's commits.
	syncers = 32
)

// syncWorkspace comes before a draft is removed, which has the only other copy.
func (p *plan) syncWorkspace() error {
	names, sync := map[string]bool{}, unix.Fsync
	for name, m := range p.moves {
		names[path.Dir(name)] = true
		if m.to.Kind == change.File {
			names[name] = true
		}
	}
	if p.resumed || len(p.moves) > maxSingleSyncs {
		names, sync = map[string]bool{}, unix.Syncfs
		for _, root := range p.Roots {
			names[root] = true
		}
	}
	var syncing errgroup.Group
	syncing.SetLimit(syncers)
	for name := range names {
		syncing.Go(func() error {
			fd, err := p.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
			if err != nil {
				return nil // it has been removed
			}
			defer unix.Close(fd)
			if err := sync(fd); err != nil && !errors.Is(err, unix.EINVAL) {
				return fmt.Errorf("write out %s: %w", name, err)
			}
			return nil
		})
	}
	if err := syncing.Wait(); err != nil {
		return err
	}
	return p.Relock()
}
