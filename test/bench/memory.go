package main

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
)

// fields reads the lines of a file in /proc that are a name, a colon and a number.
func fields(pid int, file string) (map[string]float64, error) {
	text, err := proc.Read(proc.Path(pid, file))
	found := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		found[name], _ = strconv.ParseFloat(strings.Trim(value, " \tkB\n"), 64)
	}
	return found, err
}

// weight is the memory of some processes, in KiB. maps are the BPF maps that they have open.
type weight struct{ resident, peak, pss, anonymous, pageTables, maps float64 }

func weigh(pids ...int) (w weight, err error) {
	counted := map[float64]bool{}
	for _, pid := range pids {
		status, statusErr := fields(pid, "status")
		rollup, rollupErr := fields(pid, "smaps_rollup")
		descriptors, err := proc.Numbers(proc.Path(pid, "fdinfo"))
		if err = cmp.Or(statusErr, rollupErr, err); err != nil {
			return w, err
		}
		w.resident += status["VmRSS"]
		w.peak += status["VmHWM"]
		w.pageTables += status["VmPTE"]
		w.pss += rollup["Pss"]
		w.anonymous += rollup["Anonymous"]
		for _, fd := range descriptors {
			info, _ := fields(pid, "fdinfo/"+strconv.Itoa(fd)) // it may have been closed
			if id := info["map_id"]; id != 0 && !counted[id] {
				counted[id] = true
				w.maps += info["memlock"] / 1024
			}
		}
	}
	return w, nil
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
		w, unread := weigh(brokers...)
		return w.peak / 1024, errors.Join(err, unread)
	}, "broker")
	return b.writeArchive(smallFiles)
}
