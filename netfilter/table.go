// Package netfilter is the second layer of the network policy, an nftables table that judges by
// address, and the means to cut connections that are open. rules.go holds the table's rules.
package netfilter

import (
	"errors"
	"fmt"
	"sync"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
)

// Config describes one daemon's table.
type Config struct {
	Name string
	// Tree is the cgroup whose children are the sandboxes, and Own that of the calling process.
	Tree, Own Cgroup
	// Restored is told why the table had to be made again, and Failed why there is none any more.
	Restored func(why string)
	Failed   func(error)
	// Lost is told of refusals that were lost and could be any sandbox's, and Strays of those that came after
	// their sandbox was removed.
	Lost, Strays func(count uint64)
}

// Table keeps the kernel's table equal to what it has been told. Where that cannot be, it removes the
// table rather than refuse by stale rules, and says so; hence its methods do not fail.
type Table struct {
	config  Config
	table   *nftables.Table
	tree    uint64
	level   uint32 // of the tree, as rules count
	log     *refusals
	changes *netlink.Conn

	// reading is taken before mu. unexplained counts the lost refusals whose sandbox is not yet known.
	reading     sync.Mutex
	unexplained uint64

	mu             sync.Mutex
	conn           *conn // nil if the kernel cannot have the table
	started        bool
	err            error
	members, marks *nftables.Set
	proxies        *nftables.Set
	sets           map[shape]*nftables.Set
	sizes          map[shape]int
	sandboxes      map[uint32]*Sandbox // by mark
	lastMark       uint32
	ended          []*Sandbox
}

func inet(name string) *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: name}
}

// New returns a table that only takes note of its sandboxes until it is started.
func New(c Config) *Table {
	return &Table{config: c, table: inet(c.Name), tree: c.Tree.ID, sandboxes: map[uint32]*Sandbox{}}
}

// Start replaces any earlier daemon's table, in one step.
func (t *Table) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.connect(); err != nil {
		t.fail(err)
		return
	}
	t.started = true
	if err := t.rebuild(); err != nil {
		t.fail(err)
	}
	go t.watch()
	go whenReadable(t.log.socket, t.Sync)
}

func (t *Table) connect() (err error) {
	if t.conn, err = dial(); err != nil {
		return fmt.Errorf("reach nftables: %w", err)
	}
	root, err := t.rootLevel(t.config.Own)
	if err != nil {
		return err
	}
	t.level = uint32(root + t.config.Tree.Depth)
	if t.changes, err = listen(t.conn.socket); err != nil {
		return fmt.Errorf("follow changes to the firewall: %w", err)
	}
	t.log, err = openRefusals(t.tree)
	return err
}

func (t *Table) rebuild() error {
	t.conn.discard(t.table)
	t.conn.AddTable(t.table)
	t.layOut()
	t.sets, t.sizes, t.ended = map[shape]*nftables.Set{}, map[shape]int{}, nil
	all := change{}
	for _, s := range t.sandboxes {
		s.counts = refusalCounts{} // the kernel's start again too
		t.enter(s)
		all.add(s, s.entries.without(nil))
	}
	t.queue(all, nil)
	t.writeJudge()
	if err := t.conn.commit(); err != nil {
		return fmt.Errorf("make the table: %w", err)
	}
	return nil
}

func (t *Table) fail(err error) {
	if t.conn != nil {
		t.conn.discard(t.table)
		if stays := t.conn.commit(); stays != nil {
			err = fmt.Errorf("%w, nor can it be removed: %w", err, stays)
		}
	}
	if t.err == nil {
		t.config.Failed(err)
	}
	t.err = err
}

func (t *Table) repair(why string) {
	if !t.started {
		return
	} else if err := t.rebuild(); err != nil {
		t.fail(err)
		return
	}
	t.err = nil
	t.config.Restored(why)
}

// Move points the table at the cgroup that has taken its tree's place.
func (t *Table) Move(tree uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tree = tree
	t.repair("Its cgroup had been removed.")
}

// update commits what queue queues. The table's own state must be up to date already.
func (t *Table) update(queue func()) {
	if !t.started || t.err != nil {
		return
	}
	queue()
	if err := t.conn.commit(); err != nil {
		t.repair(fmt.Sprintf("A change to it failed: %v.", err))
	}
}

// Err says why the table is not in force, if it is not.
func (t *Table) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// Leave stops keeping the table, which stays in force for the next daemon.
func (t *Table) Leave() {
	t.Sync()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep()
	t.started = false
}

// Remove removes a table from the kernel.
func Remove(name string) error {
	c, err := dial()
	if err != nil {
		return nil //nolint:nilerr // without nftables there is no table
	}
	c.discard(inet(name))
	if err := errors.Join(c.commit(), c.CloseLasting()); err != nil {
		return fmt.Errorf("remove the nftables table %s: %w", name, err)
	}
	return nil
}
