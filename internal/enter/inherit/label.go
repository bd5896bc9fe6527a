package inherit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// module is a security module that labels processes.
type module struct {
	name, entry string
	// confines reports whether a label holds a process to anything.
	confines func(label string) bool
}

// SELinux has no entry of its own, and answers at the common one if it is on.
var modules = []module{
	{"AppArmor", "attr/apparmor/current", appArmorConfines},
	{"Smack", "attr/smack/current", func(string) bool { return true }},
	{"SELinux", "attr/current", func(label string) bool { return seLinuxEnforces() && seLinuxConfines(label) }},
}

// confiningLabel describes the label that confines a thread and not agentd, or returns "".
func confiningLabel(tid int) (string, error) {
	for _, m := range modules {
		own, err := readLabel(os.Getpid(), m.entry)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EINVAL) {
			continue // the module is not built in, or is off
		}
		if err != nil {
			return "", err
		}
		theirs, err := readLabel(tid, m.entry)
		if err != nil || theirs == own || !m.confines(theirs) {
			return "", err // no two of these modules are on at once
		}
		return fmt.Sprintf("has the %s label %q", m.name, theirs), nil
	}
	return "", nil
}

func readLabel(tid int, entry string) (string, error) {
	text, err := proc.Read(proc.Path(tid, entry))
	return strings.TrimRight(string(text), "\x00\n"), err
}

// appArmorConfines takes "unconfined" or "PROFILE (MODE)".
func appArmorConfines(label string) bool {
	return label != "unconfined" && !strings.HasSuffix(label, " (unconfined)") &&
		!strings.HasSuffix(label, " (complain)")
}

// unconfinedTypes are those that the reference policy and its offspring allow everything. Logins and services
// have different ones, so that a label which is not agentd's means little by itself.
var unconfinedTypes = []string{"unconfined_t", "unconfined_service_t", "initrc_t", "spc_t", "kernel_t"}

// seLinuxConfines takes "USER:ROLE:TYPE:LEVEL".
func seLinuxConfines(label string) bool {
	parts := strings.Split(label, ":")
	return len(parts) < 3 || !slices.Contains(unconfinedTypes, parts[2])
}

func seLinuxEnforces() bool {
	state, _ := proc.Read("/sys/fs/selinux/enforce") // if it cannot be read, it may
	return string(state) != "0"
}

// Profile returns the AppArmor profile that is enforced on a thread, or "".
func Profile(tid int) string {
	label, _ := readLabel(tid, modules[0].entry) // without AppArmor there is none
	if name, enforced := strings.CutSuffix(label, " (enforce)"); enforced {
		return name
	}
	return ""
}
