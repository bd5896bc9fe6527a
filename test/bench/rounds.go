package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
)

// measure is some rows whose samples are taken in the same rounds.
type measure struct {
	rounds int
	// prepare adds the probes that fill the rows.
	prepare func(*bench) error
	rows    []row
}

func (m measure) has(name string) bool {
	return slices.ContainsFunc(m.rows, func(r row) bool { return r.name == name })
}

// cell is a place in the table.
type cell struct {
	row  string
	side side
}

// probe takes one sample for each of its cells, which are all of one side.
type probe struct {
	cells []cell
	take  func() ([]float64, error)
	// limit, if not 0, is how many rounds it takes part in.
	limit int
}

type sample func() (float64, error)

// add makes a sample fill a side of some rows.
func (b *bench) add(s side, take sample, rows ...string) {
	b.addSeveral(s, rows, func() ([]float64, error) {
		value, err := take()
		return slices.Repeat([]float64{value}, len(rows)), err
	})
}

// addSeveral is add for work that gives each row a figure of its own.
func (b *bench) addSeveral(s side, rows []string, take func() ([]float64, error)) {
	p := probe{take: take}
	for _, row := range rows {
		p.cells = append(p.cells, cell{row, s})
	}
	b.probes = append(b.probes, p)
}

// result is a cell's sample from each round, or why it has none.
type result struct {
	values  []float64
	failure string
}

type results map[cell]result

func (m measure) take(s *suite, rounds int) (found results, err error) {
	b, err := s.newBench()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.Home)) }()
	if err := m.prepare(b); err != nil {
		return nil, err
	}
	found = results{}
	for round := range cmp.Or(rounds, m.rounds) {
		for turn := range b.probes {
			if err := found.take(b.probes[(round+turn)%len(b.probes)]); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// take runs a probe once. A peer that fails loses only its own cells.
func (found results) take(p probe) error {
	first := p.cells[0]
	if r := found[first]; r.failure != "" || p.limit > 0 && len(r.values) == p.limit {
		return nil
	}
	values, err := p.take()
	if err != nil && first.side.peer() {
		fmt.Fprintf(os.Stderr, "bench: %s under %s: %v\n", first.row, first.side, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", first.side, err)
	}
	for i, c := range p.cells {
		if err != nil {
			found[c] = result{failure: reason(err)}
		} else {
			found[c] = result{values: append(found[c].values, values[i])}
		}
	}
	return nil
}

// reason shortens an error to fit a cell.
func reason(err error) string {
	if errors.Is(err, exec.ErrNotFound) {
		return "not installed"
	} else if failed, ok := errors.AsType[*commandError](err); ok {
		return "failed: " + failed.brief()
	}
	return "failed: " + err.Error()
}

// quartiles returns the median of some values, and the range of their middle half.
func quartiles(values []float64) (low, median, high float64) {
	sorted, last := slices.Sorted(slices.Values(values)), len(values)-1
	return sorted[last/4], (sorted[last/2] + sorted[last-last/2]) / 2, sorted[last-last/4]
}
