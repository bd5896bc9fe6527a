package main

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/cgroup"
	"github.com/agentd/agentd/internal/proc"
)

const hiddenFiles = "files: {deny: ['**/.env']}"

var measures = []measure{
	{"start", "run --allow-host H -- true", "ms", func(b *bench) (sample, sample, error) {
		return nil, b.timed(time.Millisecond, "", "agentctl", "run", "--allow-host", "ok.test", "--", "true"), nil
	}},
	{"open", "open+close, default", "µs", opens("")},
	{"hidden", "open+close, with hidden files", "µs", opens(hiddenFiles)},
	{"few", "open+close, 10 rules", "µs", opens(manyRules(10))},
	{"many", "open+close, 5,000 rules", "µs", opens(manyRules(5000))},
	{"outside", "open+close outside any sandbox, without agentd and beside one", "µs", outside},
	{"unpack", "tar x of 20,000 small files", "s", unpack},
	{"build", "cold go build of net/http", "s", func(b *bench) (sample, sample, error) {
		const reset = "rm -rf ~/.cache/go-build"
		build := []string{"env", "CGO_ENABLED=0", "go", "build", "net/http"}
		confined, err := b.confine("", build...)
		return b.timed(time.Second, reset, build...), b.timed(time.Second, reset, confined...), err
	}},
	{"download", "one HTTP download", "Gbit/s", remote("download", "http://%s"+endlessPath)},
	{"connect", "connect and first request, HTTP", "µs", remote("connect", "http://%s/")},
	{"connect-tls", "connect and first request, TLS", "µs", remote("connect", "https://%s/")},
	{"credential", "a request on a warm connection, direct and through the proxy", "µs", proxied},
	{"lookup", "a repeated lookup, A and AAAA", "µs", remote("lookup", "%s.")},
	{"broker", "the broker's peak resident size, unpacking", "MiB", brokerSize},
	{"attach", "attach to Node with ten Node children", "ms", attachNode},
	{"hook", "agentctl hook, with a new denial", "ms", hookCall},
	{"log", "distinct events from the kernel to the log", "thousand/s", floods("kernel", flooded.rate)},
	{"log-lost", "how many of them are lost", "events", floods("kernel", flooded.lost)},
	{"log-cpu", "the daemon's CPU time for each", "µs", floods("kernel", flooded.cost)},
	{"log-files", "distinct refused mkdirs to the log", "thousand/s", floods("files", flooded.rate)},
	{"log-files-lost", "how many of them are lost", "events", floods("files", flooded.lost)},
	{"log-files-cpu", "the daemon's CPU time for each", "µs", floods("files", flooded.cost)},
	{"idle", "the daemon's resident size, soon after a flood", "MiB", idleSize},
	{"idle-cpu", "the idle daemon's CPU time", "µs/s", idleCPU},
}

func manyRules(count int) string {
	var policy strings.Builder
	policy.WriteString("files:\n  protect:\n")
	for i := range count {
		fmt.Fprintf(&policy, "    - ./src/module-%d/generated\n", i)
	}
	return policy.String()
}

func (b *bench) openLoop() ([]string, error) {
	return []string{"./bench", loopArgument, "open", filepath.Join(b.Workspace, "src/file.go")}, b.sh("mkdir src; touch src/file.go")
}

// outside compares a host that has nothing of agentd's in its kernel with one that runs a sandbox.
func outside(b *bench) (sample, sample, error) {
	loop, err := b.openLoop()
	daemon, take := b.rig.Daemon, b.printed(loop...)
	without := func() (float64, error) {
		if err := daemon.Teardown(); err != nil {
			return 0, err
		}
		time.Sleep(2 * time.Second) // the kernel detaches programs at its leisure
		value, err := take()
		return value, errors.Join(err, daemon.Start())
	}
	beside := func() (float64, error) {
		_, end, err := b.until("agentctl", "run", "--", "sh", "-c", "echo; exec sleep 600")
		if err != nil {
			return 0, err
		}
		defer end()
		return take()
	}
	return without, beside, err
}

func opens(policy string) func(*bench) (sample, sample, error) {
	return func(b *bench) (sample, sample, error) {
		loop, err := b.openLoop()
		if err != nil {
			return nil, nil, err
		}
		confined, err := b.confine(policy, loop...)
		return b.printed(loop...), b.printed(confined...), err
	}
}

const (
	emptyTree  = "rm -rf tree"
	unpackTree = "tar xf tree.tar"
)

func (b *bench) writeArchive() error {
	f, err := os.Create(filepath.Join(b.Workspace, "tree.tar"))
	if err != nil {
		return err
	}
	archive, content := tar.NewWriter(f), []byte(strings.Repeat("some source code\n", 60))
	for i := 0; i < 20_000 && err == nil; i++ {
		header := tar.Header{Name: fmt.Sprintf("tree/package-%d/file-%d.js", i/50, i%50), Mode: 0o644, Size: int64(len(content)), ModTime: time.Unix(1e9, 0)}
		if err = archive.WriteHeader(&header); err == nil {
			_, err = archive.Write(content)
		}
	}
	return errors.Join(err, archive.Close(), f.Close())
}

func unpack(b *bench) (sample, sample, error) {
	// ext4 passes over recently freed inodes one by one, which would swamp both sides; so nothing is
	// deleted until the end.
	const setAside = `[ ! -d tree ] || mv tree "$(mktemp -d old.XXXXXX)"`
	args := strings.Fields(unpackTree)
	confined, err := b.confine("", args...)
	return b.timed(time.Second, setAside, args...), b.timed(time.Second, setAside, confined...), errors.Join(err, b.writeArchive())
}

// until starts a script, and returns once it has printed a line. end kills its process group.
func (b *bench) until(args ...string) (pid int, end func(), err error) {
	cmd := b.Command(args[0], args[1:]...)
	out, err := cmd.StdoutPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return 0, nil, err
	}
	end = func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}
	if _, err = bufio.NewReader(out).ReadString('\n'); err != nil {
		end()
	}
	return cmd.Process.Pid, end, err
}

func brokerSize(b *bench) (sample, sample, error) {
	tree, err := cgroup.Find(b.rig.Daemon.State)
	return nil, func() (mebibytes float64, err error) {
		_, end, err := b.until("agentctl", "run", "--", "sh", "-ec", emptyTree+"; "+unpackTree+"; echo; sleep 600")
		if err != nil {
			return 0, err
		}
		defer end()
		for _, id := range tree.Children() {
			brokers, _ := tree.Child(id).Child("broker").Processes()
			for _, pid := range brokers {
				status, _ := proc.ReadStatus(pid)
				kibibytes, _ := strconv.ParseFloat(strings.Trim(status.Text("VmHWM"), " kB"), 64)
				mebibytes = max(mebibytes, kibibytes/1024)
			}
		}
		return mebibytes, nil
	}, errors.Join(err, b.writeArchive())
}

func attachNode(b *bench) (sample, sample, error) {
	const script = `let waiting = 10
for (let i = 0; i < 10; i++)
  require('child_process').spawn(process.execPath, ['-e', 'console.log(); setInterval(() => {}, 1e3)'])
    .stdout.once('data', () => --waiting || console.log())`
	return nil, func() (float64, error) {
		pid, end, err := b.until("node", "-e", script)
		if err != nil {
			return 0, err
		}
		defer end()
		return b.timed(time.Millisecond, "", "agentctl", "attach", strconv.Itoa(pid))()
	}, nil
}
