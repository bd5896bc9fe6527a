package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/linux/proc"
)

const (
	cpuPeriod = 100_000 // microseconds
	// leastQuota is the smallest share of a period that the kernel takes.
	leastQuota = 1000
	// unlimited is below every number by which version 1 says "no limit".
	unlimited = 1 << 62
)

// setting names one number that limits a group.
type setting struct {
	file string
	// key precedes the number in a file that holds several, as "8:0 wbps=" does in io.max.
	key string
}

var (
	memoryMax = setting{file: "memory.max"}
	swapMax   = setting{file: "memory.swap.max"}
	cpuMax    = setting{file: "cpu.max"}
	pidsMax   = setting{file: "pids.max"}

	memoryV1        = setting{file: "memory.limit_in_bytes"}
	memoryAndSwapV1 = setting{file: "memory.memsw.limit_in_bytes"}
	cpuV1           = setting{file: "cpu.cfs_quota_us"}
)

func (s setting) controller() string {
	controller, _, _ := strings.Cut(s.file, ".")
	return controller
}

// format spells a value as the setting's file takes it.
func (s setting) format(value int64) string {
	if s == cpuMax {
		return fmt.Sprint(value, cpuPeriod)
	}
	return s.key + strconv.FormatInt(value, 10)
}

// ceilings holds the settings that have a limit. A CPU quota is in microseconds of each cpuPeriod.
type ceilings map[setting]int64

// lower enters a value unless a smaller one is there.
func (c ceilings) lower(s setting, value int64) {
	if !c.within(s, value) {
		c[s] = value
	}
}

// within reports whether a setting is limited to value or less.
func (c ceilings) within(s setting, value int64) bool {
	own, limited := c[s]
	return limited && own <= value
}

func (c ceilings) sorted() []setting {
	return slices.SortedFunc(maps.Keys(c), func(a, b setting) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.key, b.key))
	})
}

// parse enters the limits in one control file. Its lines are "N", "KEY N" or "KEY a=N b=N".
func (c ceilings) parse(file, text string) {
	for line := range strings.Lines(text) {
		fields, prefix := strings.Fields(line), ""
		if len(fields) > 1 {
			fields, prefix = fields[1:], fields[0]+" "
		}
		for _, field := range fields {
			cut := strings.IndexByte(field, '=') + 1
			value, err := strconv.ParseInt(field[cut:], 10, 64)
			if err == nil && value >= 0 && value < unlimited { // "max" and -1 are no limit
				c.lower(setting{file, prefix + field[:cut]}, value)
			}
		}
	}
}

// parseQuota enters a CPU limit that is given as "QUOTA PERIOD".
func (c ceilings) parseQuota(s setting, text string) {
	var quota, period int64
	_, err := fmt.Sscan(text, &quota, &period)
	if err == nil && quota > 0 && period > 0 {
		c.lower(s, max(quota*cpuPeriod/period, leastQuota))
	}
}

// read enters the limits in one of a group's control files.
func (c ceilings) read(g Group, file string) error {
	text, err := proc.Read(g.File(file))
	if err != nil {
		return err
	}
	switch file {
	case cpuMax.file:
		c.parseQuota(cpuMax, string(text))
	case cpuV1.file:
		period, err := proc.Read(g.File("cpu.cfs_period_us"))
		c.parseQuota(cpuV1, string(text)+string(period))
		return err
	default:
		c.parse(file, string(text))
	}
	return nil
}

// holdsLimit goes by the kernel's conventions for names, so that a new controller's limits count too.
func holdsLimit(file string) bool {
	switch {
	case strings.HasPrefix(file, "memory.kmem."), strings.HasPrefix(file, "cpu.uclamp."):
		return false // the first is no longer enforced, and the second is a hint
	case strings.HasPrefix(file, "blkio.throttle."):
		return strings.HasSuffix(file, "_device")
	}
	return file == cpuV1.file ||
		strings.HasSuffix(file, ".max") || strings.HasSuffix(file, ".high") ||
		strings.HasSuffix(file, ".limit_in_bytes")
}

// lineage returns g and the groups above it, as far as the top of its hierarchy.
func (g Group) lineage() []Group {
	groups := []Group{g}
	for g = g.parent(); g != "/"; g = g.parent() {
		if _, err := os.Stat(g.File("cgroup.procs")); err != nil {
			break
		}
		groups = append(groups, g)
	}
	return groups
}

// contains reports whether other is g or lies beneath it.
func (g Group) contains(other Group) bool {
	return strings.HasPrefix(string(other)+"/", string(g)+"/")
}

// limitsBeyond returns the limits of g and the groups above it that a process in other is free of.
func (g Group) limitsBeyond(other Group) (ceilings, error) {
	found := ceilings{}
	for _, above := range g.lineage() {
		if above.contains(other) {
			break
		}
		entries, err := os.ReadDir(string(above))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() || !holdsLimit(entry.Name()) {
				continue
			}
			if err := found.read(above, entry.Name()); err != nil {
				return nil, err
			}
		}
	}
	for s, value := range found {
		if other.inForce(s).within(s, value) {
			delete(found, s)
		}
	}
	return found, nil
}

// inForce returns the tightest value that g or a group above it has for a setting, if any has one.
func (g Group) inForce(s setting) ceilings {
	found := ceilings{}
	for _, above := range g.lineage() {
		_ = found.read(above, s.file) // a group without the controller has no limit of its own
	}
	return found
}

// tighten sets a limit, unless the group has a lower one.
func (g Group) tighten(s setting, value int64) error {
	own := ceilings{}
	if err := own.read(g, s.file); err != nil || own.within(s, value) {
		return err
	}
	return g.set(s.file, s.format(value))
}

// unlessMissing returns err unless it says that a control file does not exist.
func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
