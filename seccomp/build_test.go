//go:build cgo

package seccomp

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

const noSuchCall = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)

var (
	arches  = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}
	ownArch = arches[runtime.GOARCH]
)

// interpret builds a filter, and returns what gives its action for a call.
func interpret(t *testing.T, matches []Match) func(arch, number uint32, args *Args) uint32 {
	t.Helper()
	filter, err := Build(matches)
	if err != nil || filter.Len() > unix.BPF_MAXINSNS {
		t.Fatalf("%d instructions: %v", filter.Len(), err)
	}
	raw := make([]bpf.RawInstruction, filter.Len())
	if _, err := binary.Decode(filter, binary.NativeEndian, raw); err != nil {
		t.Fatal(err)
	}
	program, _ := bpf.Disassemble(raw) // NewVM refuses what was not understood
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	return func(arch, number uint32, args *Args) uint32 {
		words := []uint32{number, arch, 0, 0}
		for _, arg := range args {
			words = append(words, uint32(arg), uint32(arg>>32))
		}
		data, _ := binary.Append(nil, binary.BigEndian, words) // the interpreter loads as from a packet
		action, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(action)
	}
}

// libseccomp merges rules that overlap, and the listener goes by Holds. They must not differ.
func TestFilterAgreesWithMatches(t *testing.T) {
	var uses []Match
	for _, d := range Denials() {
		uses = append(uses, d.Matches...)
	}
	uses = append(uses,
		On("openat", HasBits(2, unix.O_WRONLY)), On("openat", HasBits(2, unix.O_TRUNC)),
		On("fchmodat", LacksBits(2, 0o100)), On("fcntl", Is(1, unix.F_SETOWN)),
		On("fcntl", Is(1, unix.F_SETFL), HasBits(2, unix.O_ASYNC)), On("prlimit64", IsNot(0, 0), IsNot(2, 0)),
		On("setpriority", Is(0, 0), IsNot(1, 0)), On("setpriority", Is(0, 1)), On("sendto", IsNot(4, 0)))
	random := rand.New(rand.NewPCG(1, 2))
	for _, percent := range []int{0, 10, 50, 100} { // of the calls are trapped whole
		matches := slices.Clone(uses)
		for nr := range newestCall + 1 {
			if random.IntN(100) < percent {
				matches = append(matches, On(sysnames.Name(nr)))
			}
		}
		action := interpret(t, matches)
		for nr := range newestCall + 1 {
			name := sysnames.Name(nr)
			own := slices.DeleteFunc(slices.Clone(matches), func(m Match) bool {
				return m.Call != name || !sysnames.Known(name)
			})
			for range 1 + 100*len(own) {
				args := near(random, own)
				want := uint32(unix.SECCOMP_RET_ALLOW)
				if slices.ContainsFunc(own, func(m Match) bool { return m.Holds(args) }) {
					want = unix.SECCOMP_RET_USER_NOTIF
				} else if sysnames.Absent(name) {
					want = noSuchCall
				}
				if got := action(ownArch, uint32(nr), args); got != want {
					t.Fatalf("with %d%% trapped, %s%#x gets %#x, want %#x", percent, name, *args, got, want)
				}
			}
		}
	}
}

// near returns arguments that are at, or just beside, the values of some of the matches.
func near(random *rand.Rand, matches []Match) *Args {
	args := new(Args)
	for range min(len(matches), 2) {
		for _, c := range matches[random.IntN(len(matches))].When {
			offsets := []uint64{0, 0, 0, 1, math.MaxUint64, 1 << 32, 1 << random.IntN(64)}
			args[c.arg] = c.value + offsets[random.IntN(len(offsets))]
		}
	}
	return args
}

func TestFilterAndUnknownCalls(t *testing.T) {
	const x32 = 0x40000000
	action := interpret(t, []Match{On("uname")})
	type row struct{ arch, number, want uint32 }
	rows := []row{
		{ownArch, newestCall + 1, noSuchCall}, {ownArch, 520, noSuchCall}, {ownArch, x32 - 1, noSuchCall},
		{ownArch, math.MaxUint32, unix.SECCOMP_RET_ALLOW}, // how a tracer skips a call
		{unix.AUDIT_ARCH_I386, 5, unix.SECCOMP_RET_USER_NOTIF}, {unix.AUDIT_ARCH_ARM, 5, unix.SECCOMP_RET_USER_NOTIF},
	}
	if runtime.GOARCH == "amd64" {
		rows = append(rows, row{ownArch, x32 + 2, unix.SECCOMP_RET_USER_NOTIF})
	}
	for _, r := range rows {
		if got := action(r.arch, r.number, new(Args)); got != r.want {
			t.Errorf("call %#x of architecture %#x gets %#x, want %#x", r.number, r.arch, got, r.want)
		}
		if trap := (Trap{Number: int32(r.number), arch: r.arch}); trap.Native() {
			t.Errorf("call %#x of architecture %#x would be judged as a native one", r.number, r.arch)
		}
	}
}
