package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/proc"
)

const floodEvents = 300_000

// floodLoop is refused something floodEvents times, as fast as it can be, and never the same thing
// within a fold. It returns the thousands of refusals a second.
func floodLoop(source string) (float64, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	for i := range floodEvents {
		if source == "kernel" {
			err = unix.Sendto(fd, []byte{0}, 0, &unix.SockaddrInet4{Addr: [4]byte{127, 1, byte(i >> 15), 1}, Port: 1024 + i%(1<<15)})
		} else {
			err = unix.Mkdir("kept/"+strconv.Itoa(i), 0o755)
		}
		if !errors.Is(err, os.ErrPermission) {
			return 0, fmt.Errorf("attempt %d was not refused: %w", i, cmp.Or(err, errors.New("it worked")))
		}
	}
	return floodEvents / 1e3 / time.Since(start).Seconds(), nil
}

// flooded is what a flood took.
type flooded struct {
	elapsed, daemonCPU time.Duration
	records            int
}

func (f flooded) rate() float64 { return float64(f.records) / 1e3 / f.elapsed.Seconds() }
func (f flooded) cost() float64 { return float64(f.daemonCPU.Microseconds()) / floodEvents }
func (f flooded) lost() float64 { return float64(floodEvents - f.records) }

func (b *bench) flood(source string) (f flooded, err error) {
	args, err := b.confine("files: {protect: [./kept]}", "./bench", loopArgument, "flood", source)
	if err = errors.Join(err, b.sh("mkdir -p kept")); err != nil {
		return f, err
	}
	start, before := time.Now(), b.daemonCPU()
	if _, err := output(b.Command(args[0], args[1:]...)); err != nil {
		return f, err
	}
	f.elapsed, f.daemonCPU = time.Since(start), b.daemonCPU()-before
	events := b.Command("agentctl", "events", "--denied", "--json", "--since", start.Format(time.RFC3339Nano))
	out, err := events.StdoutPipe()
	if err = errors.Join(err, events.Start()); err != nil {
		return f, err
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var e audit.Event
		if json.Unmarshal(lines.Bytes(), &e) == nil && (strings.HasPrefix(e.Target, "127.1.") || strings.Contains(e.Target, "/kept/")) {
			f.records++
		}
	}
	return f, events.Wait()
}

func floods(source string, figure func(flooded) float64) func(*bench) (sample, sample, error) {
	return func(b *bench) (sample, sample, error) {
		return nil, func() (float64, error) {
			f, err := b.flood(source)
			return figure(f), err
		}, nil
	}
}

func (b *bench) daemonCPU() time.Duration {
	const scheduled = 2 // CPUCLOCK_SCHED, as clock_getcpuclockid chooses
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^b.rig.Daemon.PID()<<3|scheduled), &used) // if it has died, so has the measure
	return time.Duration(used.Nano())
}

const settleTime = 3 * time.Second

func idleSize(b *bench) (sample, sample, error) {
	return nil, func() (float64, error) {
		if _, err := b.flood("kernel"); err != nil {
			return 0, err
		}
		time.Sleep(settleTime)
		status, err := proc.ReadStatus(b.rig.Daemon.PID())
		kibibytes, _ := strconv.ParseFloat(strings.Trim(status.Text("VmRSS"), " kB"), 64)
		return kibibytes / 1024, err
	}, nil
}

func idleCPU(b *bench) (sample, sample, error) {
	time.Sleep(settleTime)
	return nil, func() (float64, error) {
		start, before := time.Now(), b.daemonCPU()
		time.Sleep(2 * time.Second)
		return float64((b.daemonCPU() - before).Microseconds()) / time.Since(start).Seconds(), nil
	}, nil
}
