//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/test/internal/harness"
)

const noView = "view: shared"

// callerUnderLSM reports which engine the case's last sandbox has.
func callerUnderLSM(c *harness.Case) bool { return controlRow(c).Engine == "lsm" }

// callerThrough makes a command start by way of another, which root runs if asRoot.
func callerThrough(c *harness.Case, asRoot bool, cmd *exec.Cmd, wrapper ...string) *exec.Cmd {
	wrapped := c.Command(wrapper[0], wrapper[1:]...)
	wrapped.Args = append(append(wrapped.Args, cmd.Path), cmd.Args[1:]...)
	if asRoot {
		wrapped.SysProcAttr.Credential = nil
	}
	return wrapped
}

// callerKept shows that a caller that confine has kept from making a file cannot have one made: the lsm engine
// runs the command as it is, and the landlock engine refuses it for the reason why. It gets no view, for whyNoView.
func callerKept(c *harness.Case, confine func(*exec.Cmd) *exec.Cmd, why, whyNoView string) {
	c.Helper()
	const script = "echo started; touch made"
	c.Plain(script + "; rm made")
	c.Shell("")
	lsm := callerUnderLSM(c)
	for _, cmd := range []*exec.Cmd{controlExec(c, script), c.Confined("", script)} {
		if lsm {
			wantFailure(c, c.Do(confine(cmd)), 125, whyNoView)
		} else {
			wantFailure(c, c.Do(confine(cmd)), 125, why)
		}
	}
	c.Shell(noView)
	joins := controlExec(c, script)
	if r := c.Do(confine(c.Command("sh", "-ec", script))); r.Status != 1 || r.Out != "started\n" {
		c.Fatalf("the caller is not confined as expected: %+v", r)
	}
	for _, cmd := range []*exec.Cmd{joins, c.Confined(noView, script)} {
		r := c.Do(confine(cmd))
		if !lsm {
			wantFailure(c, r, 125, why)
		} else if r.Status != 1 || r.Out != "started\n" {
			c.Errorf("%q: %+v", cmd.Args, r)
		}
	}
	s := c.StartShell(confine(c.Command("sh")))
	if lsm {
		attachOK(c, s.Process.Pid, "")
	} else {
		attachRefused(c, s.Process.Pid, s.Process.Pid, why)
	}
	if s.Succeeds("touch made") {
		c.Error("the attached shell made a file")
	}
	tools := c.Confined(noView+"\ntools: {make: {command: [touch, made]}}", "agentctl call make")
	wantFailure(c, c.Do(confine(tools)), 125, why)
	if _, err := os.Stat(filepath.Join(c.Workspace, "made")); err == nil {
		c.Error("the file was made")
	}
}

// callerLandlock runs its arguments in a domain that forbids new files.
var callerLandlock = fmt.Sprintf(`my $handled = pack "Q", %d; syscall(%d, %d, 1, 0, 0, 0);
	syscall(%d, syscall(%d, $handled, 8, 0), 0) == 0 or die $!; exec @ARGV`,
	unix.LANDLOCK_ACCESS_FS_MAKE_REG, unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS,
	unix.SYS_LANDLOCK_RESTRICT_SELF, unix.SYS_LANDLOCK_CREATE_RULESET)

func TestACallersLandlockDomainHolds(t *testing.T) {
	if _, err := landlock.ABI(); err != nil {
		t.Skip("needs Landlock")
	}
	c := harness.New(t)
	confine := func(cmd *exec.Cmd) *exec.Cmd { return callerThrough(c, false, cmd, "perl", "-e", callerLandlock) }
	callerKept(c, confine, "is in a Landlock domain of its own", "has no_new_privs")
}

func TestAttachLooksAtEachDescendantsDomain(t *testing.T) {
	c := harness.New(t)
	c.Shell("")
	lsm := callerUnderLSM(c)
	p := attachParent(c, "perl -e "+harness.Quote(callerLandlock)+" sleep")
	child := attachChild(c, p.pid, "sleep")
	if lsm {
		attachOK(c, p.pid, "")
	} else {
		attachRefused(c, p.pid, p.pid, fmt.Sprintf("process %d is in a Landlock domain", child))
	}
}

// loadAppArmor loads a profile for as long as the test runs, and returns its name.
func loadAppArmor(c *harness.Case, body string) string {
	c.Helper()
	if on, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled"); string(on) != "Y\n" {
		c.Skip("needs AppArmor")
	}
	const files = "/sys/kernel/security"
	if _, err := os.Stat(files + "/apparmor"); err != nil {
		c.Must(unix.Mount("securityfs", files, "securityfs", 0, "")) // it goes with the rig's mount namespace
	}
	name := "agentd-test-" + filepath.Base(c.Home)
	profile := c.Write("../profile", "profile "+name+" "+body+"\n")
	c.OK(callerThrough(c, true, c.Command("apparmor_parser", "--add", "--skip-cache", profile), "env"))
	c.Cleanup(func() { c.Must(os.WriteFile(files+"/apparmor/.remove", []byte(name), 0)) })
	return name
}

func TestACallersAppArmorProfileHolds(t *testing.T) {
	c := harness.New(t)
	name := loadAppArmor(c, "flags=(attach_disconnected) "+
		"{ /** rwlkmix, / r, network, unix, signal, ptrace, deny /**/made w, }")
	confine := func(cmd *exec.Cmd) *exec.Cmd { return callerThrough(c, false, cmd, "aa-exec", "-p", name, "--") }
	callerKept(c, confine, `has the AppArmor label "`+name, "such as AppArmor's")
}

// callerFilter gives the test's thread, and what it starts from now on, a filter with one verdict for mkdirat.
func callerFilter(c *harness.Case, verdict uint32) {
	c.Helper()
	runtime.LockOSThread() // so that the filter ends with the test
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_MKDIRAT, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: verdict},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	c.Must(unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program)), 0, 0))
}

func TestACallersSeccompFilterHolds(t *testing.T) {
	script := fmt.Sprintf(`echo started; perl -e 'exit(syscall(%d, %d, my $name = "made", 0777) != 0)'`,
		unix.SYS_MKDIRAT, unix.AT_FDCWD)
	for name, verdict := range map[string]uint32{
		"errno": unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM), "trace": unix.SECCOMP_RET_TRACE,
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			c.Plain(script + "; rmdir made")
			c.Shell("")
			callerFilter(c, verdict)
			callerFilter(c, unix.SECCOMP_RET_ALLOW) // it is not only the newest that counts
			refused := name == "trace" && !callerUnderLSM(c)
			for _, cmd := range []*exec.Cmd{controlExec(c, script), c.Confined("", script)} {
				r := c.Do(cmd)
				if refused {
					wantFailure(c, r, 125, "leaves calls to a tracer")
				} else if r.Status != 1 || r.Out != "started\n" {
					t.Errorf("%q: %+v", cmd.Args, r)
				}
			}
		})
	}
}

// callerJoinsWithLess shows that a process with fewer rights than a sandbox's first cannot use the others by
// joining it, and does not get them in a sandbox of its own.
func callerJoinsWithLess(c *harness.Case, more, less []string, why string) {
	c.Helper()
	const script = "echo started; echo new >guarded"
	if !c.StartShell(callerThrough(c, true, c.Confined("", "exec sh"), more...)).Succeeds(script) {
		c.Error("the rights do not work in a sandbox")
	}
	failed := func(r harness.Result) {
		c.Helper()
		if r.Status != 2 || r.Out != "started\n" {
			c.Errorf("got %+v", r)
		}
	}
	joined := c.Do(callerThrough(c, true, controlExec(c, script), less...))
	if callerUnderLSM(c) {
		failed(joined)
	} else {
		wantFailure(c, joined, 125, why)
	}
	failed(c.Do(callerThrough(c, true, c.Confined("", script), less...)))
	s := c.StartShell(callerThrough(c, true, c.Command("sh"), less...))
	attachOK(c, s.Process.Pid, "")
	if s.Succeeds(script) || !s.Succeeds("touch other") {
		c.Error("the attached shell's rights have changed")
	}
}

func TestACallersDroppedCapabilitiesStayDropped(t *testing.T) {
	c := harness.NewAs(t, 0)
	c.Must(os.Chown(c.Write("guarded", ""), 4321, 4321))
	callerJoinsWithLess(c, []string{"env"}, []string{"setpriv", "--bounding-set", "-dac_override"},
		"lacks capabilities")
}

// Docker leaves a container CAP_SYS_CHROOT, so there the door starts with one of its two capabilities.
func TestACallerThatCannotEnterAViewWorksWithoutOne(t *testing.T) {
	c := harness.New(t)
	id := strconv.Itoa(c.UID)
	bounded := func(cmd *exec.Cmd) *exec.Cmd {
		return callerThrough(c, true, cmd, "setpriv", "--bounding-set=-sys_admin",
			"--reuid", id, "--regid", id, "--clear-groups")
	}
	wantFailure(c, c.Do(bounded(c.Confined("", "true"))), 125, "bounding set lacks CAP_SYS_ADMIN")
	for range 3 {
		c.OK(bounded(c.Confined(noView, "grep -q '^CapPrm:.0*$' /proc/self/status")))
	}
}

func TestACallersGroupsHold(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	file := c.Write("guarded", "")
	c.Must(os.Chown(file, 0, 4321))
	c.Must(os.Chmod(file, 0o664))
	become := "setpriv --reuid " + strconv.Itoa(c.UID) + " --regid " + strconv.Itoa(c.UID)
	callerJoinsWithLess(c, strings.Fields(become+" --groups 4321"), strings.Fields(become+" --clear-groups"),
		"is not in group 4321")
}

func TestACallerWithAnotherFsuidIsRefused(t *testing.T) {
	harness.HostOnly(t)
	c := harness.NewAs(t, 0)
	code := fmt.Sprintf(`syscall(%d, 4321); $| = 1; print "ready\n"; <STDIN>`, unix.SYS_SETFSUID)
	p := attachReady(c, c.Command("perl", "-e", code))
	attachRefused(c, p.pid, p.pid, "set-user-ID")
}

// The folder is the same as agentd's root, and only its mount differs.
func TestACallersReadOnlyChrootHolds(t *testing.T) {
	harness.HostOnly(t)
	c := harness.NewAs(t, 0)
	c.Shell("")
	jail := secondRoot(c)
	readOnly := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	c.Must(unix.MountSetattr(unix.AT_FDCWD, jail, unix.AT_RECURSIVE, &readOnly))
	lsm := callerUnderLSM(c)
	touch := c.Confined("", "touch "+c.Workspace+"/made", "--workspace", c.Workspace)
	r := c.Do(callerThrough(c, true, touch, "chroot", jail))
	if _, err := os.Stat(c.Workspace + "/made"); err == nil || r.Status == 0 {
		t.Errorf("the file was made: %+v", r)
	}
	if !lsm {
		wantFailure(c, r, 125, "another root folder")
	}
}
