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
	// The config's Tree.ID changes with mu held. The rest of these are fixed once Start has returned.
	config  Config
	table   *nftables.Table
	level   uint32 // of the tree, as rules count
	log     *refusals
	changes *netlink.Conn

	// reading is taken before mu.
	reading     sync.Mutex
	unexplained uint64 // lost refusals whose sandbox is not yet known

	mu                      sync.Mutex
	conn                    *conn // nil if the kernel cannot have the table
	started                 bool
	err                     error
	members, marks, proxies *nftables.Set
	sets                    map[shape]*nftables.Set
	sizes                   map[shape]int
	sandboxes               map[uint32]*Sandbox // by mark
	lastMark                uint32
	ended                   []*Sandbox // removed, but still in the kernel
}

func inet(name string) *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: name}
}

// New returns a table that only takes note of its sandboxes until it is started.
func New(c Config) *Table {
	return &Table{config: c, table: inet(c.Name), sandboxes: map[uint32]*Sandbox{}}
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
	t.log, err = openRefusals(t.config.Tree.ID)
	return err
}

// rebuild replaces the kernel's table in one transaction.
func (t *Table) rebuild() error {
	t.conn.deleteTable(t.table)
	t.conn.AddTable(t.table)
	t.addFixedParts()
	t.sets, t.sizes = map[shape]*nftables.Set{}, map[shape]int{}
	t.ended = nil
	all := batch{}
	for _, s := range t.sandboxes {
		s.counts = refusalCounts{} // the kernel's start again too
		t.addMember(s)
		all.add(s, s.entries.without(nil))
	}
	t.queue(all, nil)
	t.writeJudge()
	if err := t.conn.commit(); err != nil {
		return fmt.Errorf("make the table: %w", err)
	}
	return nil
}

// fail removes the table, so that no stale rule refuses anything.
func (t *Table) fail(err error) {
	if t.conn != nil {
		t.conn.deleteTable(t.table)
		if removeErr := t.conn.commit(); removeErr != nil {
			err = fmt.Errorf("%w, nor can it be removed: %w", err, removeErr)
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
	}
	if err := t.rebuild(); err != nil {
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
	t.config.Tree.ID = tree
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
	c.deleteTable(inet(name))
	if err := errors.Join(c.commit(), c.CloseLasting()); err != nil {
		return fmt.Errorf("remove the nftables table %s: %w", name, err)
	}
	return nil
}
