package proc

import (
	"crypto/rand"
	"strings"
)

// BootID falls back on a text that no other call returns, so that what was left unwritten is taken for lost.
func BootID() string {
	id, err := Read("/proc/sys/kernel/random/boot_id")
	if err != nil || len(id) == 0 {
		return rand.Text()
	}
	return strings.TrimSpace(string(id))
}
