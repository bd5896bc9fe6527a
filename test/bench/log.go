package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/proc"
)

const (
	floodTime = 3 * time.Second
	floodRate = 125_000 // a second
)

// floodLoop is refused something at floodRate, or as near to it as it gets, and never the same thing
// within a fold: datagrams to an address, or else new folders in one. It returns how often.
func floodLoop(target string) (float64, error) {
	host, notAddress := netip.ParseAddr(target)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return 0, err
	}
	i := 0
	for start := time.Now(); time.Since(start) < floodTime; i++ {
		if i%500 == 0 {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / floodRate)))
		}
		if notAddress == nil {
			err = unix.Sendto(fd, []byte{0}, 0, &unix.SockaddrInet4{Addr: host.As4(), Port: 1024 + i%60_000})
		} else {
			err = unix.Mkdir(target+"/"+strconv.Itoa(i), 0o755)
		}
		if !errors.Is(err, os.ErrPermission) {
			return 0, fmt.Errorf("attempt %d was not refused: %w", i, cmp.Or(err, errors.New("it worked")))
		}
	}
	return float64(i), nil
}

// flooded is what a flood took.
type flooded struct {
	elapsed, daemonCPU time.Duration
	refusals, records  float64
}

func (f flooded) rate() float64 { return f.records / 1e3 / f.elapsed.Seconds() }
func (f flooded) cost() float64 { return float64(f.daemonCPU.Microseconds()) / f.refusals }
func (f flooded) lost() float64 { return f.refusals - f.records }

func (b *bench) flood(source string) (f flooded, err error) {
	target := b.Workspace + "/kept"
	if source == "kernel" {
		host, err := b.rig.NewHost() // it ends with the rig's namespace
		if err != nil {
			return f, err
		}
		target = host.IPv4.String()
	}
	args, err := b.confine("files: {protect: [./kept]}", "./bench", loopArgument, "flood", target)
	if err = errors.Join(err, b.sh("mkdir -p kept")); err != nil {
		return f, err
	}
	start, before := time.Now(), b.daemonCPU()
	if f.refusals, err = b.printed(args...)(); err != nil {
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
		if _, ok := audit.Decode(lines.Text(), &e); ok && strings.HasPrefix(e.Target, target) {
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
