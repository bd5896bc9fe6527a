package broker

import (
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/helper/guards"
)

// maxHistories and maxFormer bound what is remembered. Without an entry, more is refused or it takes longer.
const maxHistories, maxFormer = 64, 4096

// past is what an autoloaded file may be given: what a commit from before the start has at its path, or what it held
// itself before the sandbox took it away, as `git stash` does.
type past struct {
	started time.Time
	// opened is closed once the known repositories have been. first is the workspace's, or nil.
	opened chan struct{}
	first  *history.History

	mu        sync.Mutex
	histories map[string]*history.History
	former    map[string][]history.Version
}

// open takes the time from the clock that stamps files, which lags behind the exact one.
func (p *past) open(gitDirs []string) {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // every kernel has this clock
	p.started, p.opened = time.Unix(now.Unix()), make(chan struct{})
	p.histories, p.former = map[string]*history.History{}, map[string][]history.Version{}
	go func() {
		defer close(p.opened)
		for i, dir := range gitDirs[:min(len(gitDirs), maxHistories/2)] {
			h := p.historyOf(dir)
			if i == 0 {
				p.first = h
			}
		}
	}()
}

func (p *past) historyOf(gitDir string) *history.History {
	p.mu.Lock()
	h := p.histories[gitDir]
	p.mu.Unlock()
	if h != nil {
		return h
	}
	h = history.Open(gitDir, p.started)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.histories) < maxHistories {
		p.histories[gitDir] = h
	}
	return h
}

// has asks the repository that a resolved path lies in, and the workspace's, of which that may be a clone.
func (p *past) has(name string, wanted func(history.Version) bool) bool {
	<-p.opened
	p.mu.Lock()
	held := slices.ContainsFunc(p.former[name], wanted)
	p.mu.Unlock()
	if held {
		return true
	}
	for top := path.Dir(name); top != "/"; top = path.Dir(top) {
		if gitDir := history.GitDirOf(top); gitDir != "" {
			h, relative := p.historyOf(gitDir), name[len(top)+1:]
			return h.Has(relative, wanted) || p.first != nil && p.first != h && p.first.Has(relative, wanted)
		}
	}
	return false
}

func (p *past) remember(name string, versions []history.Version) {
	p.mu.Lock()
	defer p.mu.Unlock()
	hasRoom := len(p.former) < maxFormer || p.former[name] != nil
	if hasRoom && !slices.Contains(p.former[name], versions[0]) {
		p.former[name] = append(p.former[name], versions...)
	}
}

func (c *call) mayRestore(name string, mode history.Mode, text string) bool {
	versions := guards.VersionsOf(name, mode, text)
	if !c.past.has(name, func(v history.Version) bool { return slices.Contains(versions, v) }) {
		return false
	}
	c.past.remember(name, versions) // so that it can go even after its repository has
	return true
}

// isCopyOfTracked reports whether a file is what the workspace's repository has under the end of its path. It then lies
// in a clone or a worktree that is being removed, whose .git may have gone first.
func (c *call) isCopyOfTracked(p *place) bool {
	old, err := c.readFile(p, guard{purpose: guards.Autoloaded})
	if err != nil || c.past.first == nil {
		return false
	}
	versions := history.VersionsOf(old.mode(), []byte(old.text))
	for _, end, more := strings.Cut(p.path, "/"); more; _, end, more = strings.Cut(end, "/") {
		if c.past.first.Has(end, func(v history.Version) bool { return slices.Contains(versions, v) }) {
			return true
		}
	}
	return false
}

// noteIfTracked reports whether a commit has a file at p's path. If so, what is there now may be put back later.
func (c *call) noteIfTracked(p *place) bool {
	if !c.past.has(p.path, func(history.Version) bool { return true }) {
		return false
	}
	if p.is(unix.S_IFLNK) {
		size, err := unix.Readlinkat(p.fd, "", c.buf[:])
		c.past.remember(p.path, history.VersionsOf(history.Symlink, c.buf[:max(size, 0)]))
		return err == nil
	}
	old, err := c.readFile(p, guard{purpose: guards.Autoloaded})
	if err == nil {
		c.past.remember(p.path, history.VersionsOf(old.mode(), []byte(old.text)))
		c.removed.note(removal{path: p.path, content: old})
	}
	return err == nil
}
