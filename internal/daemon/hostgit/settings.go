package hostgit

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/policy"
)

// settings are the user's, as git lists them. Of two with one key, the later counts.
type settings []setting

type setting struct{ key, value string }

// git returns a command of git's that reads settings and runs no hook. It never sees the workspace's files.
func (e *errand) git(args ...string) *exec.Cmd {
	cmd := exec.Command("git", args...)
	cmd.Env = append(os.Environ(), "GIT_TERMINAL_PROMPT=0")
	if e.Dir != "" {
		cmd.Env = append(cmd.Env, "GIT_DIR="+e.Dir)
	}
	cmd.Stderr = os.Stderr
	return cmd
}

func (e *errand) readSettings() (settings, error) {
	out, err := e.git("config", "--null", "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("read git's settings: %w", err)
	}
	return parseSettings(out), nil
}

// settingsFor returns those of a section that apply to a URL, under the keys that they have without one.
func (e *errand) settingsFor(section, url string) settings {
	out, _ := e.git("config", "--null", "--get-urlmatch", section, url).Output() // it fails if there are none
	return parseSettings(out)
}

func parseSettings(out []byte) (list settings) {
	for entry := range strings.SplitSeq(strings.TrimSuffix(string(out), "\x00"), "\x00") {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		list = append(list, setting{key, value})
	}
	return list
}

func (s settings) all(key string) (values []string) {
	for _, entry := range s {
		if entry.key == key {
			values = append(values, entry.value)
		}
	}
	return values
}

// get returns the last value under any of the keys.
func (s settings) get(keys ...string) string {
	for _, entry := range slices.Backward(s) {
		if slices.Contains(keys, entry.key) {
			return entry.value
		}
	}
	return ""
}

// first returns the value of the first key that has one.
func (s settings) first(keys ...string) string {
	for _, key := range keys {
		if value := s.get(key); value != "" {
			return value
		}
	}
	return ""
}

// path is get for the name of a file.
func (s settings) path(keys ...string) string {
	if rest, inHome := strings.CutPrefix(s.get(keys...), "~/"); inHome {
		return os.Getenv("HOME") + "/" + rest
	}
	return s.get(keys...)
}

// addressesOf returns at least one address, with its login and as url.*.insteadOf rewrites it.
func (s settings) addressesOf(r policy.GitRemote, push bool) (addresses []string) {
	if push && len(r.Push) > 0 {
		for _, address := range r.Push {
			address, _ = s.rewrite(s.withLogin(address, "remote."+r.Name+".pushurl"), ".insteadof")
			addresses = append(addresses, address)
		}
		return addresses
	}
	for _, address := range r.Fetch {
		address = s.withLogin(address, "remote."+r.Name+".url")
		rewritten, found := s.rewrite(address, ".pushinsteadof")
		if !push || !found {
			rewritten, _ = s.rewrite(address, ".insteadof")
		}
		addresses = append(addresses, rewritten)
	}
	return addresses
}

func (s settings) withLogin(address, key string) string {
	for _, value := range s.all(key) {
		if remote.WithoutLogin(value) == address {
			return value
		}
	}
	return address
}

// rewrite applies the longest of the prefixes that are set under a key with this ending.
func (s settings) rewrite(address, ending string) (rewritten string, found bool) {
	rewritten, longest := address, 0
	for _, entry := range s {
		base, isURL := strings.CutPrefix(entry.key, "url.")
		base, hasEnding := strings.CutSuffix(base, ending)
		rest, matches := strings.CutPrefix(address, entry.value)
		if isURL && hasEnding && matches && len(entry.value) > longest {
			rewritten, longest = base+rest, len(entry.value)
		}
	}
	return rewritten, longest > 0
}

func lowerName(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }
