package policy

import (
	"cmp"
	"fmt"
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
	return fields{
		"memory": d.value("limits.memory", func(s string) error {
			var ok bool
			if l.Memory, ok = units.Size(s); !ok {
				return fmt.Errorf("%q is not a size of 1MiB or more, such as 512MiB or 4GiB", s)
			}
			return nil
		}),
		"cpu": d.value("limits.cpu", func(s string) (err error) {
			if l.CPU, err = strconv.ParseFloat(s, 64); err != nil || !(l.CPU >= 0.01 && l.CPU <= 1<<16) {
				return fmt.Errorf("%q is not a number of cores from 0.01 up, such as 2 or 0.5", s)
			}
			return nil
		}),
		"processes": d.value("limits.processes", func(s string) (err error) {
			if l.Processes, err = strconv.ParseInt(s, 10, 23); err != nil || l.Processes < 1 {
				return fmt.Errorf("%q is not a whole number from 1 to 4194303, such as 512", s)
			}
			return nil
		}),
		"time": d.value("limits.time", func(s string) error {
			var ok bool
			if l.Time, ok = units.Duration(s); !ok || l.Time == 0 {
				return fmt.Errorf("%q is not a time with its unit, such as 90s, 30m or 2h", s)
			}
			return nil
		}),
	}
}

// or returns l, with the limits that it lacks taken from base.
func (l Limits) or(base Limits) Limits {
	return Limits{cmp.Or(l.Memory, base.Memory), cmp.Or(l.CPU, base.CPU), cmp.Or(l.Processes, base.Processes), cmp.Or(l.Time, base.Time)}
}

// within returns the tighter of each limit.
func (l Limits) within(m Limits) Limits {
	l, m = l.or(m), m.or(l)
	return Limits{min(l.Memory, m.Memory), min(l.CPU, m.CPU), min(l.Processes, m.Processes), min(l.Time, m.Time)}
}
