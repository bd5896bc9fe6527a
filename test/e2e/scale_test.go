//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// floodFiles is how many files a flood reads, so that folding leaves enough to fill a follower's pipe.
const floodFiles = 1000

// The tests share a daemon, of their own, whose every trace can be counted.
func TestScale(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.Rig.NewDaemon("scale")
	if err := d.Start(); err != nil {
		t.Fatal(err)
	}
	defer d.Teardown() //nolint:errcheck // closing the rig does it again, and reports
	for name, test := range map[string]func(*harness.Case, *rig.Daemon){"runs": scaleRuns, "denials": scaleDenials} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			c.Use(d)
			test(c, d)
		})
	}
}

// daemonTraces counts what a daemon holds.
func daemonTraces(c *harness.Case, d *rig.Daemon) map[string]int {
	c.Helper()
	tree, err := cgroup.Find(d.State)
	c.Must(err)
	traces := map[string]int{}
	for what, pattern := range map[string]string{
		"cgroups": string(tree.Group) + "/*/cgroup.procs", "pins": d.State + "/bpf/*",
		"records":         d.State + "/sandboxes/*",
		"private folders": d.State + "/private/*", "descriptors": fmt.Sprintf("/proc/%d/fd/*", d.PID()),
	} {
		names, err := filepath.Glob(pattern)
		c.Must(err)
		traces[what] = len(names)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range processes {
		stat, _ := os.ReadFile(file) // it may have ended
		fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:]))
		if len(fields) > 1 && fields[1] == fmt.Sprint(d.PID()) {
			traces["children"]++
		}
	}
	for _, name := range []string{"members", "ranges", "ports"} {
		m, err := ebpf.LoadPinnedMap(d.State+"/bpf/"+name, nil)
		c.Must(err)
		var key, value []byte
		for entries := m.Iterate(); entries.Next(&key, &value); {
			traces[name]++
		}
		m.Close()
	}
	return traces
}

func scaleRuns(c *harness.Case, d *rig.Daemon) {
	const atOnce, each = 20, 50
	c.OK(c.Ctl("events")) // by now the log's file is open
	before := daemonTraces(c, d)
	before["descriptors"]++ // the first view opens the daemon's one inotify instance
	var running sync.WaitGroup
	for i := range atOnce {
		running.Go(func() {
			for range each {
				out, err := c.Ctl("run", "--profile", []string{"default", "strict"}[i%2], "--allow-host",
					"localhost:7201", "echo", "started").CombinedOutput()
				if err != nil || string(out) != "started\n" {
					c.Errorf("%v: %s", err, out)
					return
				}
			}
		})
	}
	running.Wait()
	var after map[string]int
	defer func() { c.Logf("before: %v; grown to: %v", before, after) }()
	c.Until("the daemon to hold no more than before", func() bool {
		after = daemonTraces(c, d)
		maps.DeleteFunc(after, func(what string, n int) bool { return n <= before[what] })
		return len(after) == 0
	})
}

// Nobody reads the follower's output, and for the second half the daemon itself is stopped.
func scaleDenials(c *harness.Case, d *rig.Daemon) {
	const total uint64 = 100_000
	for i := range floodFiles {
		c.Write(fmt.Sprint("../f/", i), "")
	}
	startLineFeed(c, c.Ctl("events", "-f", "--json")).next()
	flood := fmt.Sprint("flood ", total/2, " ../f")
	f := startLineFeed(c, confinedProbe(c, "audit: {allowed: []}", flood, "wait", flood))
	f.expect(fmt.Sprint(total / 2))
	c.Must(unix.Kill(d.PID(), unix.SIGSTOP))
	resume := func() { _ = unix.Kill(d.PID(), unix.SIGCONT) }
	defer resume()
	f.input.Close()
	f.expect("ok", fmt.Sprint(total/2))
	resume()
	c.Wait(f.Cmd)

	var recorded, lost uint64
	for _, e := range harness.Rows[audit.Event](c, "events") {
		if e.Verdict == audit.Deny && strings.HasPrefix(e.Target, c.Home+"/f/") {
			recorded += e.Count
		} else if e.Kind == audit.Daemon && e.Op == "lost" {
			lost += e.Count
		}
	}
	c.Logf("%d recorded, %d lost", recorded, lost)
	if recorded == 0 || recorded+lost != total {
		c.Errorf("they do not add up to %d", total)
	}
}
