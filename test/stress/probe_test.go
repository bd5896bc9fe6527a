//go:build e2e

package stress

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/rig"
)

// probeName is the name under which this program takes orders, one a line, and answers each with a report.
const probeName = "stress-probe"

// rules is a policy that refuses every attempt, and records nothing else.
const rules = "syscalls: {deny: [uname]}\nnetwork: {private: true, allow: [\"*.ok.test\"]}\naudit: {allowed: []}\n"

const lookupAttempt = "lookup"

// attempts work unconfined. Each refusal is one event; some are told apart by n, so that they do not fold.
var attempts = map[string]func(n uint64, patience time.Duration) error{
	"read": func(uint64, time.Duration) error { return open("../.ssh/id_ed25519", unix.O_RDONLY) },
	"write": func(n uint64, _ time.Duration) error {
		return open(fmt.Sprint("../new-", n), unix.O_WRONLY|unix.O_CREAT)
	},
	"protect": func(uint64, time.Duration) error { return open(".envrc", unix.O_WRONLY|unix.O_CREAT) },
	"syscall": func(uint64, time.Duration) error { return unix.Uname(new(unix.Utsname)) },
	"connect": func(uint64, time.Duration) error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Connect(fd, &unix.SockaddrInet4{Addr: netip.MustParseAddr(rig.OtherSite).As4(), Port: 8080})
	},
	lookupAttempt: func(n uint64, patience time.Duration) error {
		return lookUp(fmt.Sprint("n", n, ".no.test."), patience)
	},
}

var everyAttempt = slices.Sorted(maps.Keys(attempts))

func open(name string, flags int) error {
	fd, err := unix.Open(name, flags, 0o644)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

func lookUp(name string, patience time.Duration) error {
	reply, _, err := (&dns.Client{Timeout: patience}).Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA),
		rig.Nameserver+":53")
	switch {
	case err != nil || len(reply.Answer) > 0:
		return err
	case reply.Rcode == dns.RcodeNameError:
		return os.ErrPermission
	}
	return errors.New(dns.RcodeToString[reply.Rcode])
}

// order ends the one before it, and the answer is that one's report. The zero order only does that.
type order struct {
	// Attempts are made in rounds by each of the Threads: at least Rounds, and if Endless until the next order.
	Attempts []string
	Threads  int
	Rounds   int
	Endless  bool
	// Pause comes between rounds, and Patience is for a lookup's answer.
	Pause, Patience time.Duration
	// Work adds a write that the policy allows to each round.
	Work bool
}

// report counts by attempt.
type report struct {
	Allowed, Refused map[string]uint64
	// Broken is why the allowed write failed, if it ever did.
	Broken string
}

func probe() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	finish := func() report { return report{} }
	for {
		var o order
		if in.Decode(&o) != nil || out.Encode(finish()) != nil {
			return
		}
		finish = o.start()
	}
}

func (o order) start() (finish func() report) {
	r := report{Allowed: map[string]uint64{}, Refused: map[string]uint64{}}
	var (
		mu      sync.Mutex
		threads sync.WaitGroup
		serial  atomic.Uint64
		stop    atomic.Bool
	)
	runtime.GOMAXPROCS(o.Threads + 1)
	for range o.Threads {
		threads.Go(func() {
			for round := 0; round < o.Rounds || o.Endless && !stop.Load(); round++ {
				for _, name := range o.Attempts {
					err := attempts[name](serial.Add(1), o.Patience)
					mu.Lock()
					if err == nil {
						r.Allowed[name]++
					} else if errors.Is(err, os.ErrPermission) {
						r.Refused[name]++
					}
					mu.Unlock()
				}
				if o.Work {
					if err := os.WriteFile("work", nil, 0o644); err != nil {
						mu.Lock()
						r.Broken = err.Error()
						mu.Unlock()
					}
				}
				time.Sleep(o.Pause)
			}
		})
	}
	return func() report {
		stop.Store(true)
		threads.Wait()
		return r
	}
}
