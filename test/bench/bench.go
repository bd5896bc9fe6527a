package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/rig"
)

// bench is a user, with this program in the workspace.
type bench struct {
	*rig.User
	rig      *rig.Rig
	policies int
}

func newBench(r *rig.Rig) (*bench, error) {
	u, err := r.NewUser(rig.UID)
	if err != nil {
		return nil, err
	}
	self, err := os.ReadFile("/proc/self/exe")
	return &bench{User: u, rig: r}, errors.Join(err, os.WriteFile(filepath.Join(u.Workspace, "bench"), self, 0o755))
}

// confine returns the words that run a command under a policy, given without its version.
func (b *bench) confine(policy string, args ...string) ([]string, error) {
	if policy == "" {
		return append([]string{"agentctl", "run", "--"}, args...), nil
	}
	b.policies++
	file := filepath.Join(b.Home, fmt.Sprintf("policy-%d.yaml", b.policies))
	return append([]string{"agentctl", "run", "--policy", file, "--"}, args...), os.WriteFile(file, []byte("version: 1\n"+policy), 0o644)
}

func output(cmd *exec.Cmd) (string, error) {
	var errs strings.Builder
	cmd.Stderr = &errs
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", cmd.Args, err, errs.String())
	}
	return strings.TrimSpace(string(out)), err
}

func (b *bench) sh(script string) error {
	_, err := output(b.Command("sh", "-ec", script))
	return err
}

// timed samples how long a command takes, start and end of its sandbox included. reset is not timed.
func (b *bench) timed(unit time.Duration, reset string, args ...string) sample {
	return func() (float64, error) {
		if reset != "" {
			if err := b.sh(reset); err != nil {
				return 0, err
			}
			unix.Sync()
		}
		start := time.Now()
		_, err := output(b.Command(args[0], args[1:]...))
		return float64(time.Since(start)) / float64(unit), err
	}
}

// printed samples the number that a command prints.
func (b *bench) printed(args ...string) sample {
	return func() (float64, error) {
		out, err := output(b.Command(args[0], args[1:]...))
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(out, 64)
	}
}
