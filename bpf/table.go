package bpf

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/automaton"
	"github.com/agentd/agentd/policy"
)

// walk.h describes the layout.
const (
	pageWords = uint32(lsmTableLayoutPAGE_WORDS)
	labelWord = uint32(lsmTableLayoutLABEL_WORD)
	stateBits = uint32(lsmTableLayoutSTATE_BITS)
)

// table is a policy's automata, laid out so that each byte costs two loads whatever the policy.
type table struct {
	words []uint32
	used  []bool
	// from is where the search for room starts. Earlier gaps are given up.
	from uint32
	// parity is that of every state. A rename compares the states of two walks, and if the table is replaced
	// between them they must not be equal by chance. So each table has the other parity than the last.
	parity uint32
}

func newTable(p *policy.Policy, parity uint32) (*table, error) {
	t := &table{from: uint32(lsmAutomatonAUTOMATA), parity: parity}
	t.grow(t.from)
	paths, commands, abstract := p.Automata()
	for which, dfa := range []*automaton.DFA[automaton.Verdict]{
		lsmAutomatonAUTOMATON_PATHS: paths, lsmAutomatonAUTOMATON_COMMANDS: commands, lsmAutomatonAUTOMATON_ABSTRACT: abstract,
	} {
		start := t.add(dfa)
		t.words[which] = start
	}
	return t, t.checkSize()
}

func (t *table) checkSize() error {
	if len(t.words) > 1<<stateBits {
		return errors.New("the file rules are too many for the kernel; cover whole folders with one rule each")
	}
	return nil
}

func (t *table) grow(to uint32) {
	for uint32(len(t.words)) <= to {
		t.words, t.used = append(t.words, make([]uint32, pageWords)...), append(t.used, make([]bool, pageWords)...)
	}
}

// row is a state's transitions: that for byte 0, and those of the bytes that differ from it.
type row struct {
	usual automaton.State
	bytes []uint32
	to    []automaton.State
}

func rowOf(dfa *automaton.DFA[automaton.Verdict], s automaton.State) (r row) {
	var first uint32
	for last, to := range dfa.Edges(s) {
		if first == 0 {
			r.usual = to
		}
		for b := first; b <= uint32(last) && to != r.usual; b++ {
			r.bytes, r.to = append(r.bytes, b), append(r.to, to)
		}
		first = uint32(last) + 1
	}
	return r
}

// add lays out an automaton, and returns its start. Depth first keeps a name's states in one page.
func (t *table) add(dfa *automaton.DFA[automaton.Verdict]) uint32 {
	rows, at := make([]row, dfa.Len()), make([]uint32, dfa.Len())
	for todo := []automaton.State{0}; len(todo) > 0; {
		s := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; at[s] == 0 {
			rows[s] = rowOf(dfa, s)
			at[s] = t.place(rows[s].bytes)
			todo = append(append(todo, rows[s].to...), rows[s].usual)
		}
	}
	for s, r := range rows {
		t.words[at[s]] = at[r.usual]
		t.words[at[s]+labelWord] = uint32(labelOf(dfa.Label(automaton.State(s)), len(r.bytes) == 0 && int(r.usual) == s))
		for i, b := range r.bytes {
			t.words[at[s]+b] = b<<stateBits | at[r.to[i]]
		}
	}
	return at[0]
}

// place finds room for a state with words for these bytes.
func (t *table) place(bytes []uint32) uint32 {
	for at := t.from + (t.from^t.parity)&1; ; at += 2 {
		t.grow(at + labelWord)
		if t.used[at] || t.used[at+labelWord] || at%pageWords+labelWord >= pageWords ||
			slices.ContainsFunc(bytes, func(b uint32) bool { return t.used[at+b] }) {
			continue
		}
		t.used[at], t.used[at+labelWord] = true, true
		for _, b := range bytes {
			t.used[at+b] = true
		}
		t.from = max(t.from, at-min(at, labelWord/2))
		return at
	}
}

func labelOf(v automaton.Verdict, final bool) (label lsmLabel) {
	set := func(bit lsmLabel, on bool) {
		if on {
			label |= bit
		}
	}
	set(lsmLabelMAY_READ, v.Read)
	set(lsmLabelMAY_WRITE, v.Write)
	set(lsmLabelMAY_DELETE, v.Delete)
	set(lsmLabelMAY_CONNECT, v.Connect)
	set(lsmLabelIS_ANCHOR, v.Anchor)
	set(lsmLabelREAD_RESTRICTED, v.ReadRestricted)
	set(lsmLabelWRITE_RESTRICTED, v.WriteRestricted)
	set(lsmLabelIS_FINAL, final)
	return label
}

func (k *Kernel) openTables() error {
	spec, err := loadLsm()
	if err != nil {
		return err
	}
	k.table = spec.Maps[lsmMapTables].InnerMap.Copy()
	k.tables, err = ebpf.NewMapWithOptions(spec.Maps[lsmMapTables], ebpf.MapOptions{PinPath: k.pins})
	return err
}

// writeTable returns a map that holds a policy's whole table.
func (k *Kernel) writeTable(p *policy.Policy, parity uint32) (*ebpf.Map, error) {
	t, err := newTable(p, parity)
	if err != nil {
		return nil, err
	}
	return k.writePages(t)
}

func (k *Kernel) writePages(t *table) (*ebpf.Map, error) {
	spec := k.table.Copy()
	spec.MaxEntries = uint32(len(t.words)) / pageWords
	pages, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	page := make([]uint32, pageWords+labelWord)
	for i := range spec.MaxEntries {
		copy(page, t.words[i*pageWords:][:pageWords])
		if err := pages.Put(i, page); err != nil {
			return nil, errors.Join(err, pages.Close())
		}
	}
	return pages, nil
}

// ChangeFiles puts another policy's table in force in one step, under the id that the member names. If
// it fails, the old one holds. The member's flags stay as they are.
func (s *Sandbox) ChangeFiles(p *policy.Policy) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	var old *ebpf.Map
	if err := s.k.tables.Lookup(s.table, &old); err != nil {
		return err
	}
	defer old.Close()
	first := make([]uint32, pageWords+labelWord)
	if err := old.Lookup(uint32(0), first); err != nil {
		return err
	}
	pages, err := s.k.writeTable(p, ^first[lsmAutomatonAUTOMATON_PATHS]&1)
	if err != nil {
		return err
	}
	defer pages.Close()
	return s.k.tables.Update(s.table, pages, ebpf.UpdateExist) // it returns when no program reads the old one
}

// addTable gives the kernel a policy's table, and returns its id.
func (k *Kernel) addTable(p *policy.Policy) (uint64, error) {
	pages, err := k.writeTable(p, 0)
	if err != nil {
		return 0, err
	}
	id := rand.Uint64() | 1 // even ids are those of exec tables
	if err := k.enterTable(id, pages); err != nil {
		return 0, err
	}
	return id, nil
}

// enterTable puts pages in the map of tables under a new id, and closes them.
func (k *Kernel) enterTable(id uint64, pages *ebpf.Map) error {
	// The kernel enters the table at once, and then makes the caller wait out a grace period that
	// matters only when one is replaced. That is most of the time it takes to start a sandbox.
	done := make(chan error, 1)
	go func() { done <- errors.Join(k.tables.Update(id, pages, ebpf.UpdateNoExist), pages.Close()) }()
	for entered := uint32(0); k.tables.Lookup(id, &entered) != nil; {
		select {
		case err := <-done:
			if err != nil {
				return fmt.Errorf("give the kernel the file rules: %w", err)
			}
		default:
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
		}
	}
	return nil
}

// dropTable removes a table that no member names any more. That waits for the kernel, so it is done
// later. Should the daemon exit first, the next one does it.
func (k *Kernel) dropTable(id uint64) {
	if id == 0 {
		return
	}
	time.AfterFunc(time.Second, func() {
		if err := deleteAll(k.tables, []uint64{id}); err != nil {
			slog.Error("cannot remove a sandbox's file rules from the kernel", "error", err)
		}
	})
}
