package policy

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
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
		"memory": d.value("limits.memory", func(s string) (err error) {
			l.Memory, err = parseSize(s)
			return err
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
		"time": d.value("limits.time", func(s string) (err error) {
			if l.Time, err = time.ParseDuration(strings.ReplaceAll(s, " ", "")); err != nil || l.Time <= 0 {
				return fmt.Errorf("%q is not a time with its unit, such as 90s, 30m or 2h", s)
			}
			return nil
		}),
	}
}

func parseSize(s string) (int64, error) {
	const least = 1 << 20
	digits := strings.TrimRightFunc(s, unicode.IsLetter)
	unit := map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}[strings.ToLower(s[len(digits):])]
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if n *= unit; err != nil || !(n >= least && n < math.MaxInt64/2) {
		return 0, fmt.Errorf("%q is not a size of 1MiB or more, such as 512MiB or 4GiB", s)
	}
	return int64(n), nil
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
