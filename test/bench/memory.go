package main

import (
	"errors"
	"regexp"
	"strconv"

	"github.com/agentd/agentd/internal/cgroup"
	"github.com/agentd/agentd/internal/proc"
)

// total adds up a field, such as Pss in smaps_rollup, over some processes.
func total(file, field string, pids ...int) (sum float64, err error) {
	pattern := regexp.MustCompile(`(?m)^` + field + `:\s*(\d+)`)
	for _, pid := range pids {
		text, err := proc.Read(proc.Path(pid, file))
		if err != nil {
			return 0, err
		}
		if match := pattern.FindSubmatch(text); match != nil {
			value, _ := strconv.ParseFloat(string(match[1]), 64)
			sum += value
		}
	}
	return sum, nil
}

// brokers lists the brokers of the live sandboxes. The lsm engine may need none.
func (b *bench) brokers() (pids []int, err error) {
	tree, err := cgroup.Find(b.rig.Daemon.State)
	if err != nil {
		return nil, err
	}
	for _, id := range tree.Sandboxes() {
		members, _ := tree.Sandbox(id).Child("broker").Processes()
		pids = append(pids, members...)
	}
	return pids, nil
}

func brokerSize(b *bench) error {
	b.add(agentd, func() (float64, error) {
		_, end, err := b.until("agentctl", "run", "--", "sh", "-ec", "rm -rf tree; "+unpackTree+"; "+idleScript)
		if err != nil {
			return 0, err
		}
		defer end()
		brokers, err := b.brokers()
		kibibytes, unread := total("status", "VmHWM", brokers...)
		return kibibytes / 1024, errors.Join(err, unread)
	}, "broker")
	return b.writeArchive(smallFiles)
}
