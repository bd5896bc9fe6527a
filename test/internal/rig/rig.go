// Package rig runs the built agentd and agentctl as an ordinary user, in network and mount
// namespaces of its own. The tests, the demo and the benchmarks share it.
package rig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
)

// The ordinary users.
const (
	UID      = 1500
	OtherUID = 1501
)

const inside = "AGENTD_RIG_INSIDE"

// Enter runs this program again in new namespaces, with only a loopback interface, and exits with
// its status. In that second run it returns. So no packet can leave the machine.
func Enter() {
	// A fuzzer's worker builds a rig too, and so needs namespaces apart from its parent's.
	worker := slices.Contains(os.Args, "-test.fuzzworker")
	role := "main"
	if worker {
		role = "worker"
	}
	if os.Getenv(inside) == role {
		return
	}
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "this needs root; use sudo")
		os.Exit(1)
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), inside+"="+role)
	if worker {
		cmd.ExtraFiles = []*os.File{os.NewFile(3, "requests"), os.NewFile(4, "replies"), os.NewFile(5, "memory")}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	if err := cmd.Start(); err != nil {
		fmt.Fprintln(os.Stderr, "enter new namespaces:", err)
		os.Exit(1)
	}
	go func() { _ = cmd.Process.Signal(<-stop) }()
	_ = cmd.Wait()
	os.Exit(cmd.ProcessState.ExitCode())
}

// Rig is a throw-away host: users, a resolver, a web site and a daemon.
type Rig struct {
	// Root holds everything. It is not under /tmp, which sandboxes may write.
	Root string
	// Bin holds copies of agentd and agentctl that the users can run.
	Bin   string
	World *World
	// Daemon is the one that Command's agentctl talks to.
	Daemon *Daemon

	daemons []*Daemon
}

// Built returns the path of a program that make has built: in $AGENTD_BIN, or else in bin.
func Built(name string) string { return filepath.Join(cmp.Or(os.Getenv("AGENTD_BIN"), "bin"), name) }

// New sets up a rig, after Enter, with the [Built] programs.
func New() (r *Rig, err error) {
	r = &Rig{}
	if r.Root, err = os.MkdirTemp("/var/lib", "agentd-rig-"); err != nil {
		return nil, err
	}
	// An interrupted run cleans up too.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	go func(r *Rig) {
		<-stop
		_ = r.Close()
		os.Exit(1)
	}(r)
	if err := r.build(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Rig) build() error {
	r.Bin = filepath.Join(r.Root, "bin")
	if err := errors.Join(os.Chmod(r.Root, 0o755), os.Mkdir(r.Bin, 0o755)); err != nil {
		return err
	}
	for _, name := range []string{"agentd", "agentd-broker", "agentd-proxy", "agentctl"} {
		if _, err := r.Install(Built(name), name); err != nil {
			return fmt.Errorf("%w; run make build, and this from the project's folder", err)
		}
	}
	if err := os.Setenv(raceVariable, r.raceOptions()); err != nil {
		return err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	for name, text := range map[string]string{
		"resolv.conf": "nameserver " + Nameserver + "\noptions timeout:2 attempts:1\n",
		"hosts":       "127.0.0.1 localhost\n::1 localhost\n",
		"passwd": fmt.Sprintf("root:x:0:0::/root:/bin/sh\ndev:x:%[1]d:%[1]d::%[3]s/dev:/bin/sh\n"+
			"other:x:%[2]d:%[2]d::%[3]s/other:/bin/sh\n",
			UID, OtherUID, r.Root),
		"group": fmt.Sprintf("root:x:0:\ndev:x:%d:\nother:x:%d:\n", UID, OtherUID),
	} {
		file := filepath.Join(r.Root, name)
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			return err
		}
		if err := syscall.Mount(file, "/etc/"+name, "", syscall.MS_BIND, ""); err != nil {
			return fmt.Errorf("replace /etc/%s: %w", name, err)
		}
	}
	if r.World, err = startWorld(r.Root); err != nil {
		return err
	}
	r.Daemon = r.NewDaemon("main")
	return r.Daemon.Start()
}

// Install copies a program into Bin, which is on the users' PATH.
func (r *Rig) Install(program, name string) (path string, err error) {
	data, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	// A child forked meanwhile would hold the file open for writing, and it could not be executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path = filepath.Join(r.Bin, name)
	return path, os.WriteFile(path, data, 0o755)
}

// Close ends every daemon and sandbox, and removes the rig. It fails if a daemon has reported a race.
func (r *Rig) Close() (err error) {
	daemons.Lock()
	defer daemons.Unlock()
	for _, d := range r.daemons {
		err = errors.Join(err, d.Teardown())
	}
	return errors.Join(err, r.races(), os.RemoveAll(r.Root))
}
