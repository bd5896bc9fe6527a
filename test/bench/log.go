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

// flood returns the thousands of records logged in a second, how many were lost, and the daemon's
// microseconds for each refusal.
func (b *bench) flood(target string) ([]float64, error) {
	loop, err := b.loop("flood", target)
	if err != nil {
		return nil, err
	}
	args, err := b.under(agentd, rules{policy: "files: {protect: [./kept]}"}, loop...)
	if err != nil {
		return nil, err
	}
	start, before := time.Now(), b.daemonCPU()
	refusals, err := b.printed(args...)()
	if err != nil {
		return nil, err
	}
	elapsed, spent := time.Since(start), b.daemonCPU()-before
	events := b.Command("agentctl", "events", "--denied", "--json", "--since", start.Format(time.RFC3339Nano))
	out, err := events.StdoutPipe()
	if err = errors.Join(err, events.Start()); err != nil {
		return nil, err
	}
	var records float64
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if e, err := audit.Unmarshal(lines.Bytes()); err == nil && strings.HasPrefix(e.Target, target) {
			records++
		}
	}
	return []float64{
		records / 1e3 / elapsed.Seconds(), refusals - records, float64(spent.Microseconds()) / refusals,
	}, events.Wait()
}

func kernelFloods(b *bench) error {
	host, err := b.rig.NewHost() // it ends with the rig's namespace
	b.addSeveral(agentd, []string{"log", "log-lost", "log-cpu", "idle", "idle-cpu"}, func() ([]float64, error) {
		figures, err := b.flood(host.IPv4.String())
		if err != nil {
			return nil, err
		}
		time.Sleep(10 * time.Second) // it first compresses what it wrote, and then gives memory back
		w, err := weigh(b.rig.Daemon.PID())
		start, before := time.Now(), b.daemonCPU()
		time.Sleep(2 * time.Second)
		return append(figures, w.resident/1024,
			float64((b.daemonCPU()-before).Microseconds())/time.Since(start).Seconds()), err
	})
	return err
}

func fileFloods(b *bench) error {
	b.addSeveral(agentd, []string{"log-files", "log-files-lost", "log-files-cpu"}, func() ([]float64, error) {
		return b.flood(b.Workspace + "/kept")
	})
	return b.sh("mkdir kept")
}

func (b *bench) daemonCPU() time.Duration {
	const scheduled = 2 // CPUCLOCK_SCHED, as clock_getcpuclockid chooses
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^b.rig.Daemon.PID()<<3|scheduled), &used) // if it has died, so has the measure
	return time.Duration(used.Nano())
}
