package identity

import (
	"fmt"
	"os"
)

// StartUnder has AppArmor put the programs that the calling thread starts under a profile, unless that is "". The
// thread must end with its goroutine.
func StartUnder(profile string) error {
	if profile == "" {
		return nil
	}
	if err := os.WriteFile("/proc/thread-self/attr/apparmor/exec", []byte("exec "+profile), 0); err != nil {
		return fmt.Errorf("take the container's AppArmor profile %q: %w", profile, err)
	}
	return nil
}
