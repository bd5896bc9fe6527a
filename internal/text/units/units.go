// Package units reads and writes sizes and times as people write them.
package units

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var sizes = map[string]float64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

// Bytes reads a size such as 100 or 64KiB.
func Bytes(s string) (bytes int64, ok bool) {
	digits := strings.TrimRightFunc(s, unicode.IsLetter)
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	n *= sizes[strings.ToLower(s[len(digits):])]
	if err != nil || !(n >= 1 && n < math.MaxInt64/2) {
		return 0, false
	}
	return int64(n), true
}

// Size is Bytes for memory and disks, where less than 1 MiB is a forgotten unit.
func Size(s string) (bytes int64, ok bool) {
	bytes, _ = Bytes(s)
	return bytes, bytes >= 1<<20
}

// FormatBytes writes a size for people, such as 1.5 GiB.
func FormatBytes(bytes int64) string {
	if bytes < 1<<10 {
		return strconv.FormatInt(bytes, 10) + " B"
	}
	n := float64(bytes) / (1 << 10)
	names := []string{"KiB", "MiB", "GiB", "TiB"}
	for n >= 1<<10 && len(names) > 1 {
		n /= 1 << 10
		names = names[1:]
	}
	return strconv.FormatFloat(n, 'f', 1, 64) + " " + names[0]
}

// Duration reads a time such as 90s, 1h30m or 7d. It refuses a negative one.
func Duration(s string) (time.Duration, bool) {
	s = strings.ReplaceAll(s, " ", "")
	if number, ok := strings.CutSuffix(s, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		if err != nil {
			return 0, false
		}
		return time.Duration(days) * 24 * time.Hour, true
	}
	d, err := time.ParseDuration(s)
	return d, err == nil && d >= 0
}
