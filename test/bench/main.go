// Command bench measures confined work beside the same work unconfined, in alternating rounds.
//
//	go run ./test/bench [-rounds N] [NAME...]
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/agentd/agentd/test/internal/rig"
)

// measure is one row of the table.
type measure struct {
	name, what, unit string
	// prepare returns how to take one sample unconfined, which may be nil, and one confined.
	prepare func(*bench) (plain, confined sample, err error)
}

type sample func() (float64, error)

func main() {
	if len(os.Args) == 4 && os.Args[1] == loopArgument {
		value, err := loops[os.Args[2]](os.Args[3])
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(value)
		return
	}
	rounds := flag.Int("rounds", 9, "how many samples to take of each")
	flag.Parse()
	rig.Enter()
	if err := run(*rounds, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(rounds int, names []string) (err error) {
	for _, name := range names {
		if !slices.ContainsFunc(measures, func(m measure) bool { return m.name == name }) {
			return fmt.Errorf("there is no measure %q", name)
		}
	}
	r, err := rig.New()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	r.World.Mux.HandleFunc(endlessPath, serveEndless)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer func() { err = errors.Join(err, table.Flush()) }()
	fmt.Fprintln(table, "NAME\tMEASURE\tUNCONFINED\tCONFINED\tRATIO")
	for _, m := range measures {
		if len(names) > 0 && !slices.Contains(names, m.name) {
			continue
		}
		row, err := m.take(r, rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		fmt.Fprintln(table, row)
	}
	return nil
}

func (m measure) take(r *rig.Rig, rounds int) (row string, err error) {
	b, err := newBench(r)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.Home)) }()
	plain, confined, err := m.prepare(b)
	if err != nil {
		return "", err
	}
	var values [2][]float64
	var ratios []float64
	for round := range rounds {
		for turn := range 2 {
			side := (round + turn) % 2 // neither always goes first
			if take := []sample{plain, confined}[side]; take != nil {
				value, err := take()
				if err != nil {
					return "", err
				}
				values[side] = append(values[side], value)
			}
		}
		if plain != nil {
			ratios = append(ratios, values[1][round]/values[0][round])
		}
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s\t%s", m.name, m.what, describe(values[0], " "+m.unit), describe(values[1], " "+m.unit), describe(ratios, "x")), nil
}

// describe gives the median and the range.
func describe(values []float64, unit string) string {
	if len(values) == 0 {
		return "-"
	}
	slices.Sort(values)
	return fmt.Sprintf("%s%s (%s-%s)", figure(values[len(values)/2]), unit, figure(values[0]), figure(values[len(values)-1]))
}

// figure gives three digits, or more rather than an exponent.
func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
