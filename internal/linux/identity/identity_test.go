package identity

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"
)

var user = User{UID: 61001, GID: 61002, Groups: []uint32{61003}}

const ownUID = 61004

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("changing identity needs root")
	}
}

// expect checks some lines of a thread's status file, given with single spaces.
func expect(t *testing.T, thread string, want ...string) {
	t.Helper()
	text, err := os.ReadFile(thread + "/status")
	var lines []string
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	for _, line := range want {
		if !slices.Contains(lines, line) {
			t.Errorf("%s lacks %q: %v\n%s", thread, line, err, text)
		}
	}
}

func mask(name string, bits uint32) string { return fmt.Sprintf("%s: %016x", name, bits) }

// onOwnThread runs do on a thread that ends with it.
func onOwnThread(do func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		do()
	}()
	<-done
}

// The main thread cannot end, so onOwnThread must not get it.
func init() { runtime.LockOSThread() }

// inChild runs the test again in a process of its own, and reports whether this is that process.
func inChild(t *testing.T) bool {
	t.Helper()
	needRoot(t)
	const variable = "IDENTITY_TEST_CHILD"
	if os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = []string{variable + "=1", "GORACE=atexit_sleep_ms=0"}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Errorf("%v: %s", err, out)
	}
	return false
}

func expectOfEveryThread(t *testing.T, want ...string) {
	t.Helper()
	threads, err := filepath.Glob("/proc/self/task/*")
	if len(threads) < 2 {
		t.Fatalf("found the threads %v: %v", threads, err)
	}
	for _, thread := range threads {
		expect(t, thread, want...)
	}
}

func expectHiddenMemory(t *testing.T) {
	t.Helper()
	if dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); dumpable != 0 || err != nil {
		t.Errorf("dumpable is %d: %v", dumpable, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyRootKeepsCapabilities(t *testing.T) {
	const chown, admin = 1 << unix.CAP_CHOWN, 1 << unix.CAP_SYS_ADMIN
	for _, row := range []struct{ uid, permitted, want uint32 }{
		{0, 1<<32 - 1, RootCapabilities}, {0, chown | admin, chown}, {0, 0, 0}, {1000, chown | admin, 0},
	} {
		if got := KeptCapabilities(row.uid, row.permitted); got != row.want {
			t.Errorf("uid %d keeps %#x of %#x, want %#x", row.uid, got, row.permitted, row.want)
		}
	}
}

func TestDoLendsTheUsersRightsAndTakesThemBack(t *testing.T) {
	needRoot(t)
	secret := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(secret, nil, 0o600))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, _ := getCapabilities()
	groups, _ := unix.Getgroups()
	var refusal error
	must(t, user.Do(func() {
		expect(t, "/proc/thread-self", "Uid: 0 0 0 61001", "Groups: 61003", mask("CapEff", 0))
		expect(t, "/proc/self", "Uid: 0 0 0 0")
		_, refusal = os.ReadFile(secret)
	}))
	if !errors.Is(refusal, os.ErrPermission) {
		t.Errorf("reading root's file: %v", refusal)
	}
	expect(t, "/proc/thread-self", "Uid: 0 0 0 0")
	after, _ := getCapabilities()
	groupsAfter, _ := unix.Getgroups()
	if after != before || !slices.Equal(groups, groupsAfter) {
		t.Errorf("the thread had %v and %v, and has %v and %v", before, groups, after, groupsAfter)
	}
}

func TestDoRunsNothingForAUserThatCannotBe(t *testing.T) {
	needRoot(t)
	if err := (User{UID: 1<<32 - 1}).Do(func() { t.Error("it ran") }); err == nil {
		t.Error("got no error")
	}
}

func TestRestrictHoldsOneThread(t *testing.T) {
	onOwnThread(func() {
		before, _ := getCapabilities()
		kept := KeptCapabilities(uint32(os.Getuid()), before[0].Permitted)
		if err := Restrict(); err != nil {
			t.Error(err)
		}
		expect(t, "/proc/thread-self", "NoNewPrivs: 1", mask("CapPrm", kept), mask("CapEff", kept), mask("CapInh", 0))
	})
}

// recorder is a Remote that notes what it is asked.
type recorder struct {
	calls  [][]uint64
	memory map[uint64][]byte
}

func (r *recorder) Call(_ string, number uint64, args ...uint64) uint64 {
	r.calls = append(r.calls, append([]uint64{number}, args...))
	return 0
}

func (r *recorder) Write(address uint64, data []byte) { r.memory[address] = data }

func TestRestrictRemote(t *testing.T) {
	const scratch = 4096
	noNewPrivileges := []uint64{unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1}
	r := &recorder{memory: map[uint64][]byte{}}
	RestrictRemote(r, 1000, 0, scratch)
	RestrictRemote(r, 0, 1<<41-1, scratch)
	want := [][]uint64{noNewPrivileges, noNewPrivileges, {unix.SYS_CAPSET, scratch, scratch + 8}}
	if !slices.EqualFunc(r.calls, want, slices.Equal) {
		t.Errorf("got the calls %v, want %v", r.calls, want)
	}
	var words [8]uint32
	_, err := binary.Decode(r.memory[scratch], binary.NativeEndian, &words)
	if words != [8]uint32{unix.LINUX_CAPABILITY_VERSION_3, 0, RootCapabilities, RootCapabilities} {
		t.Errorf("capset is given %#x: %v", words, err)
	}
}

func TestBecome(t *testing.T) {
	if inChild(t) {
		must(t, user.Become())
		expectOfEveryThread(t, "Uid: 61001 61001 61001 61001", "Gid: 61002 61002 61002 61002", "Groups: 61003",
			mask("CapPrm", 0))
	}
}

func TestBroker(t *testing.T) {
	if !inChild(t) {
		return
	}
	const ptrace = 1 << unix.CAP_SYS_PTRACE
	b := Broker{Own: ownUID, UID: user.UID, Capabilities: RootCapabilities}
	must(t, b.Become(psx.Syscall6))
	expectOfEveryThread(t, "Uid: 61004 61001 61004 61001", "NoNewPrivs: 1", mask("CapPrm", ptrace), mask("CapEff", 0))
	expectHiddenMemory(t)
	runtime.LockOSThread()
	must(t, b.SetTracing(true))
	expect(t, "/proc/thread-self", mask("CapEff", ptrace))
	expect(t, "/proc/self", mask("CapEff", 0))
	must(t, b.SetTracing(false))
	expect(t, "/proc/thread-self", mask("CapEff", 0))
	if count := testing.AllocsPerRun(10, func() { _ = b.SetTracing(false) }); count != 0 {
		t.Errorf("SetTracing, which trapped calls wait for, allocates %v times", count)
	}
}

func TestAFailedStepIsTheLast(t *testing.T) {
	calls := 0
	refuse := func(_, _, _, _, _, _, _ uintptr) (uintptr, uintptr, syscall.Errno) {
		calls++
		return 0, 0, unix.EPERM
	}
	uid := os.Getuid()
	err := Broker{Own: ownUID, UID: user.UID}.Become(refuse)
	if !errors.Is(err, unix.EPERM) || calls != 1 || os.Getuid() != uid {
		t.Errorf("got %v after %d calls, as uid %d", err, calls, os.Getuid())
	}
}

func TestProxyAndItsCommand(t *testing.T) {
	if !inChild(t) {
		return
	}
	must(t, user.BecomeProxy(ownUID, psx.Syscall6))
	expectOfEveryThread(t, "Uid: 61004 61001 61004 61001", "Gid: 61002 61002 61002 61002", "Groups: 61003",
		"NoNewPrivs: 1", mask("CapPrm", 0))
	expectHiddenMemory(t)
	var core unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_CORE, &core); err != nil || core.Max != 0 {
		t.Errorf("the limit on cores is %v: %v", core, err)
	}
	must(t, DropOwnUID())
	expectOfEveryThread(t, "Uid: 61001 61001 61001 61001")
}
