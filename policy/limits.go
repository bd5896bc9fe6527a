package policy

import (
	"cmp"
	"strconv"
	"time"

	"github.com/agentd/agentd/internal/text/units"
)

// Limits bound what a sandbox may use. Zero is no limit.
type Limits struct {
	Memory    int64         `json:"memory,omitempty"` // bytes
	CPU       float64       `json:"cpu,omitempty"`    // cores
	Processes int64         `json:"processes,omitempty"`
	Time      time.Duration `json:"time,omitempty"`
}

func (l *Limits) fields(d decoder) fields {
	cores := func(s string) (float64, bool) {
		n, err := strconv.ParseFloat(s, 64)
		return n, err == nil && n >= 0.01 && n <= 1<<16
	}
	return d.values("limits.", map[string]setter{
		"memory":    parsed(&l.Memory, units.Size, "a size of 1MiB or more, such as 512MiB or 4GiB"),
		"cpu":       parsed(&l.CPU, cores, "a number of cores from 0.01 up, such as 2 or 0.5"),
		"processes": parsed(&l.Processes, countUpTo(4194303), "a whole number from 1 to 4194303, such as 512"),
		"time":      parsed(&l.Time, timeFrom(1), "a time with its unit, such as 90s, 30m or 2h"),
	})
}

// or returns l, with the limits that it lacks taken from m.
func (l Limits) or(m Limits) Limits {
	return Limits{cmp.Or(l.Memory, m.Memory), cmp.Or(l.CPU, m.CPU),
		cmp.Or(l.Processes, m.Processes), cmp.Or(l.Time, m.Time)}
}

// within returns the tighter of each limit.
func (l Limits) within(m Limits) Limits {
	l, m = l.or(m), m.or(l)
	return Limits{min(l.Memory, m.Memory), min(l.CPU, m.CPU), min(l.Processes, m.Processes), min(l.Time, m.Time)}
}
