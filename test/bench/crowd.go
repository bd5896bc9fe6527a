package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const fewSandboxes, manySandboxes = 50, 500 // the default quota is 1,024

// crowdRows are the rows for so many sandboxes at once, in the order of crowd's figures.
func crowdRows(count int) []row {
	rows := []row{
		{"alive", "started together, and listed", "sandboxes", nil},
		{"start", "one more start", "ms", nil},
		{"memory", "memory for each", "KiB", nil},
		{"broker", "the broker's part", "KiB", nil},
		{"agentctl", "agentctl's part", "KiB", nil},
		{"daemon", "the daemon's part", "KiB", nil},
		{"kernel", "BPF maps and page tables", "KiB", nil},
	}
	for i, r := range rows {
		rows[i].name = fmt.Sprint(count, "-", r.name)
		if r.name == "alive" {
			rows[i].ratios = []ratio{{goal: float64(count), atLeast: 1}}
		} else if count == manySandboxes && (r.name == "start" || r.name == "memory") {
			rows[i].ratios = []ratio{{row: fmt.Sprint(fewSandboxes, "-", r.name), atMost: 1.5}}
		}
	}
	return rows
}

func crowds(b *bench) error {
	for _, count := range []int{fewSandboxes, manySandboxes} {
		var names []string
		for _, r := range crowdRows(count) {
			names = append(names, r.name)
		}
		b.addSeveral(agentd, names, func() ([]float64, error) { return b.crowd(count) })
	}
	return nil
}

func (b *bench) renewDaemon() error {
	if err := b.rig.Daemon.Teardown(); err != nil {
		return err
	}
	return b.rig.Daemon.Start()
}

// crowd measures some idle sandboxes, under a new daemon that has run just one.
func (b *bench) crowd(count int) (figures []float64, err error) {
	daemon := b.rig.Daemon
	run := []string{"agentctl", "run", "--allow-host", allowedHost, "--"}
	oneMore := append(slices.Clone(run), "true")
	if err := b.renewDaemon(); err != nil {
		return nil, err
	}
	if _, err := b.timed(oneMore...)(); err != nil {
		return nil, err
	}
	before, err := weigh(daemon.PID())
	if err != nil {
		return nil, err
	}
	clients, end, err := b.together(count, append(run, "sh", "-c", idleScript))
	defer func() {
		end()
		err = cmp.Or(err, b.renewDaemon()) // or the next sample would pay for their ends
	}()
	if err != nil {
		return nil, err
	}
	time.Sleep(2 * time.Second)
	listed, listErr := output(b.Command("agentctl", "ps", "--json"))
	pids, findErr := b.brokers()
	brokers, brokersErr := weigh(pids...)
	agentctls, clientsErr := weigh(clients...)
	after, daemonErr := weigh(daemon.PID())
	start, startErr := b.spaced(oneMore...)()
	// The daemon's PSS falls as others map the same libraries, so only its anonymous memory is compared.
	grown := after.anonymous - before.anonymous
	kernel := brokers.pageTables + agentctls.pageTables + after.pageTables - before.pageTables +
		after.maps - before.maps
	n := float64(count)
	return []float64{
		float64(len(slices.Collect(strings.Lines(listed)))), start,
		(brokers.pss + agentctls.pss + grown + kernel) / n, brokers.pss / n, agentctls.pss / n, grown / n, kernel / n,
	}, errors.Join(listErr, findErr, brokersErr, clientsErr, daemonErr, startErr)
}

// together is until, for many copies at once. end must be called even after an error.
func (b *bench) together(count int, args []string) (pids []int, end func(), err error) {
	pids = make([]int, count)
	ends := make([]func(), count)
	errs := make([]error, count)
	var starting sync.WaitGroup
	for i := range count {
		starting.Go(func() { pids[i], ends[i], errs[i] = b.until(args...) })
	}
	starting.Wait()
	ends = slices.DeleteFunc(ends, func(end func()) bool { return end == nil })
	if len(ends) < count {
		err = fmt.Errorf("only %d of %d started: %w", len(ends), count, cmp.Or(errs...))
	}
	return pids, func() {
		for _, end := range ends {
			end()
		}
	}, err
}
