package bpf

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

// LSMError says why the lsm engine cannot work on this kernel, and what would make it work.
type LSMError struct{ Cause, Remedy string }

func (e *LSMError) Error() string { return e.Cause + "; " + e.Remedy }

// hook is a way to judge one LSM hook.
type hook struct {
	program string
	// args names the structs that the program takes its arguments to point to. Hooks change, also
	// in backports, and a program that read the wrong argument would still load.
	args map[int]string
	// optional hooks came with the operation that they judge, or took it over from another here.
	optional bool
}

var lsmHooks = []hook{
	{program: "on_open", args: map[int]string{0: "file"}},
	{program: "on_execute", args: map[int]string{0: "linux_binprm"}},
	{program: "on_map", args: map[int]string{0: "file"}},
	{program: "on_mknod", args: map[int]string{0: "path", 1: "dentry"}},
	{program: "on_mkdir", args: map[int]string{0: "path", 1: "dentry"}},
	{program: "on_symlink", args: map[int]string{0: "path", 1: "dentry"}},
	{program: "on_unlink", args: map[int]string{0: "path", 1: "dentry"}},
	{program: "on_rmdir", args: map[int]string{0: "path", 1: "dentry"}},
	{program: "on_rename", args: map[int]string{0: "path", 1: "dentry", 2: "path", 3: "dentry", 4: ""}},
	{program: "on_link", args: map[int]string{0: "dentry", 1: "path", 2: "dentry"}},
	{program: "on_chmod", args: map[int]string{0: "path"}},
	{program: "on_chown", args: map[int]string{0: "path"}},
	{program: "on_ioctl", args: map[int]string{0: "file"}},
	{program: "on_setattr", args: map[int]string{0: "dentry", 1: "iattr"}},
	{program: "on_setattr_idmap", args: map[int]string{1: "dentry", 2: "iattr"}},
	{program: "on_setxattr", args: map[int]string{1: "dentry"}},
	{program: "on_removexattr", args: map[int]string{1: "dentry"}},
	{program: "on_set_acl", args: map[int]string{1: "dentry"}, optional: true},
	{program: "on_remove_acl", args: map[int]string{1: "dentry"}, optional: true},
	{program: "on_file_setattr", args: map[int]string{0: "dentry"}, optional: true},
	{program: "on_unix_connect", args: map[int]string{0: "sock", 1: "sock"}},
	{program: "on_unix_send", args: map[int]string{0: "socket", 1: "socket"}},
	{program: "on_signal", args: map[int]string{0: "task_struct", 3: "cred"}},
	{program: "on_trace", args: map[int]string{0: "task_struct"}},
	{program: "on_setrlimit", args: map[int]string{0: "task_struct"}},
	{program: "on_setscheduler", args: map[int]string{0: "task_struct"}},
	{program: "on_setnice", args: map[int]string{0: "task_struct"}},
	{program: "on_setioprio", args: map[int]string{0: "task_struct"}},
	{program: "on_fcntl", args: map[int]string{0: "file"}},
	{program: "on_owner_ioctl", args: map[int]string{0: "file"}},
	{program: "on_file_free", args: map[int]string{0: "file"}},
	{program: "on_file_signal", args: map[int]string{0: "task_struct", 1: "fown_struct"}},
}

// selectHooks leaves in spec one program for each hook that the kernel has.
func selectHooks(spec *ebpf.CollectionSpec, kernel *btf.Spec) error {
	judged := map[string]bool{}
	for _, h := range lsmHooks {
		name := spec.Programs[h.program].AttachTo
		var function *btf.Func
		exists := kernel.TypeByName("bpf_lsm_"+name, &function) == nil
		fits := exists && takes(function.Type.(*btf.FuncProto).Params, h.args)
		if judged[name] = judged[name] || fits || h.optional && !exists; !fits {
			delete(spec.Programs, h.program)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(judged)) {
		if !judged[name] {
			return &LSMError{
				Cause:  "the kernel has no LSM hook " + name + " of a form that agentd knows",
				Remedy: "it needs CONFIG_BPF_LSM and CONFIG_SECURITY_PATH",
			}
		}
	}
	return nil
}

const lsmPins = "lsm-"

// StartLSM attaches the lsm engine's programs, and shows that they work by having them refuse to
// start a program in the empty cgroup probe. Where bpf is not among the kernel's active security
// modules, they load and attach and are never called.
func (k *Kernel) StartLSM(probe string) error {
	active, err := os.ReadFile("/sys/kernel/security/lsm")
	remedy := "add bpf to the list in the lsm= boot parameter"
	if list := strings.TrimSpace(string(active)); err == nil {
		if remedy = "boot with lsm=" + list + ",bpf"; !slices.Contains(strings.Split(list, ","), "bpf") {
			return &LSMError{"BPF is not among the kernel's active security modules", remedy}
		}
	}
	// Programs that an earlier daemon pinned stay in force until these have replaced them.
	name := fmt.Sprintf("%s%.8x-%d-%d", lsmPins, sha256.Sum256(_LsmBytes), k.pids.level, k.pids.inode)
	current := filepath.Join(k.pins, name)
	if _, err := os.Stat(current); err != nil {
		if err := k.attachLSM(current); err != nil {
			return err
		}
	}
	if refused, err := k.provoke(probe); err != nil {
		return fmt.Errorf("try out the LSM programs: %w", err)
	} else if !refused {
		return &LSMError{"the kernel accepts LSM programs but does not call them", remedy}
	}
	return k.unpinLSM(current)
}

func (k *Kernel) attachLSM(dir string) error {
	spec, err := loadLsm()
	if err != nil {
		return err
	}
	kernel, err := k.types.Kernel()
	if err = cmp.Or(err, selectHooks(spec, kernel)); err != nil {
		return err
	}
	objects, err := k.load(spec)
	if _, verifier := errors.AsType[*ebpf.VerifierError](err); errors.Is(err, unix.EPERM) && !verifier {
		return &LSMError{"the kernel does not permit LSM programs", "use one that does, booted with bpf in its lsm= list"}
	} else if err != nil {
		return fmt.Errorf("load the LSM programs: %w", err)
	}
	defer objects.Close()
	// The folder gets its name only when every hook is in it.
	draft := dir + "-draft"
	if err := cmp.Or(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(draft) //nolint:errcheck // the next start tries again
	for name, program := range objects.Programs {
		l, err := link.AttachLSM(link.LSMOptions{Program: program})
		if err == nil {
			err = errors.Join(l.Pin(filepath.Join(draft, name)), l.Close())
		}
		if err != nil {
			return fmt.Errorf("attach to the LSM hook %s (on arm64 that needs Linux 6.4): %w", spec.Programs[name].AttachTo, err)
		}
	}
	return os.Rename(draft, dir)
}

// StopLSM detaches the lsm engine's programs. No sandbox may depend on them.
func (k *Kernel) StopLSM() error {
	if err := k.unpinLSM(""); err != nil {
		return err
	}
	// Only the programs take a closed file out of this map, so it would go stale.
	return os.RemoveAll(filepath.Join(k.pins, lsmMapSignalFiles))
}

func (k *Kernel) unpinLSM(except string) error {
	entries, err := os.ReadDir(k.pins)
	for _, e := range entries {
		if dir := filepath.Join(k.pins, e.Name()); strings.HasPrefix(e.Name(), lsmPins) && dir != except {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

// probeSandbox is no cgroup's id.
const probeSandbox = 0

// provoke starts a program in the cgroup twice: freely, and under a policy that allows nothing.
func (k *Kernel) provoke(cgroup string) (refused bool, err error) {
	group, err := os.Open(cgroup)
	if err != nil {
		return false, err
	}
	defer group.Close()
	var stat unix.Stat_t
	if err := cmp.Or(unix.Fstat(int(group.Fd()), &stat), startIn(group)); err != nil {
		return false, err
	}
	nothing, err := policy.Compile(&policy.Rules{})
	if err != nil {
		return false, err
	}
	table, err := k.addTable(nothing)
	if err != nil {
		return false, err
	}
	defer k.dropTable(table)
	if err := k.maps.Members.Put(stat.Ino, netMember{Sandbox: probeSandbox, Table: table}); err != nil {
		return false, err
	}
	refused = errors.Is(startIn(group), unix.EACCES)
	return refused, k.maps.Members.Delete(stat.Ino)
}

// startIn executes this program in a cgroup, with no_new_privs, and kills it.
func startIn(group *os.File) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread ends with its no_new_privs
		var pid int
		err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		if err == nil {
			pid, err = syscall.ForkExec("/proc/self/exe", []string{"agentd", "--version"}, &syscall.ProcAttr{
				Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Fd())},
			})
		}
		if err == nil {
			_ = unix.Kill(pid, unix.SIGKILL) // not yet reaped, so the number is still its own
			_, _ = unix.Wait4(pid, nil, 0, nil)
		}
		done <- err
	}()
	return <-done
}

// Claimer marks Unix sockets that were bound before their process was attached as the sandbox's own.
type Claimer struct {
	// Pins and Cgroup identify the daemon's maps, and the sandbox.
	Pins   string
	Cgroup uint64
}

// Claim marks one.
func (c Claimer) Claim(socket int) error {
	sockets, err := ebpf.LoadPinnedMap(filepath.Join(c.Pins, netMapSockets), nil)
	if err != nil {
		return err
	}
	defer sockets.Close()
	return sockets.Put(int32(socket), netSocketState{Sandbox: c.Cgroup})
}
