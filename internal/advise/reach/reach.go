// Package reach lists what on this host is worth keeping from a sandbox, and whether a policy does.
// It lists folders and looks at names: it reads no credential and connects to nothing.
package reach

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// Kind is what was found.
type Kind string

// The kinds.
const (
	Credential Kind = "credential"
	Proxy      Kind = "proxy"
	Tool       Kind = "tool"
	Socket     Kind = "socket"
	Variable   Kind = "variable"
	Writable   Kind = "writable"
)

// Finding is one thing that exists.
type Finding struct {
	Kind      Kind   `json:"kind"`
	Target    string `json:"target"`
	Reachable bool   `json:"reachable"`
	Rule      string `json:"rule,omitempty"`
	Note      string `json:"note,omitempty"`
}

// Host is where to look, and for whom.
type Host struct {
	Workspace, Home string
	UID             uint32
	// Groups, the main one first, matter only if UID is not the caller's.
	Groups  []uint32
	Environ []string
	// Credentials is what [policy.Spec.CredentialValues] takes from Environ.
	Credentials map[string]string
	// SocketTable is a file in the format of /proc/net/unix. SocketDirs are searched as well, for
	// sockets that were made in another network namespace.
	SocketTable string
	SocketDirs  []string
}

type key struct {
	kind   Kind
	target string
}

type survey struct {
	Host
	policy      *policy.Policy
	credentials *sensitive.Credentials
	deadline    time.Time

	mu    sync.Mutex
	found map[key]Finding
	gaps  []string
}

// Survey returns the findings, the reachable ones of each kind first, and what it had to leave
// unsearched. It returns soon after limit, even if a file system hangs.
func Survey(p *policy.Policy, host Host, limit time.Duration) (found []Finding, gaps []string, err error) {
	s := &survey{Host: host, policy: p, deadline: time.Now().Add(limit), found: map[key]Finding{}}
	s.Workspace = glob.Resolve(s.Workspace)
	if s.credentials, err = sensitive.For(host.Home); err != nil {
		return nil, nil, err
	}
	if err := s.variables(); err != nil {
		return nil, nil, err
	}
	done := make(chan error, 1)
	go func() { done <- s.search() }()
	select {
	case err = <-done:
	case <-time.After(limit + time.Second):
		s.gap("a file system did not answer in time")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.found), compare), slices.Clone(s.gaps), err
}

func compare(a, b Finding) int {
	switch {
	case a.Kind != b.Kind || a.Reachable == b.Reachable:
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Target, b.Target))
	case a.Reachable:
		return -1
	}
	return 1
}

// search looks at files with the rights of the sandbox's user. It needs a goroutine of its own, whose thread
// ends with it.
func (s *survey) search() error {
	if int(s.UID) != os.Getuid() {
		user := identity.User{UID: s.UID, GID: s.Groups[0], Groups: s.Groups}
		if err := user.TakeFileRights(); err != nil {
			return fmt.Errorf("cannot look at files as uid %d: %w", s.UID, err)
		}
	}
	s.outside()
	s.knownCredentials()
	s.writable()
	s.sockets()
	s.otherCredentials()
	return nil
}

func (s *survey) add(f Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[key{f.Kind, f.Target}] = f
}

func (s *survey) gap(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gaps = append(s.gaps, what)
}

func permitted(name string, mode uint32) bool {
	return unix.Faccessat(unix.AT_FDCWD, name, mode, unix.AT_EACCESS) == nil
}

// judge asks the policy, and then the file's own permissions.
func (s *survey) judge(kind Kind, op policy.Op, name string, mode uint32) Finding {
	d := s.policy.FileNow(op, name)
	f := Finding{Kind: kind, Target: name, Reachable: d.Allowed, Rule: d.Rule.Name}
	switch {
	case d.Allowed && s.policy.Covered(name) && (op != policy.Read || !s.policy.Shows(name)):
		f.Reachable, f.Rule = false, "the sandbox has its own"
	case d.Allowed && !permitted(name, mode):
		f.Reachable, f.Rule = false, "file permissions"
	}
	return f
}

// variables finds what the base profile takes for secrets.
func (s *survey) variables() error {
	base, err := policy.Parse(&policy.Spec{Profile: "base"}, nil)
	if err != nil {
		return err
	}
	kept, _ := s.policy.Environ(s.Environ)
	for _, entry := range s.Environ {
		name, _, _ := strings.Cut(entry, "=")
		if rule := s.keptOutsideBy(entry); rule != "" {
			s.add(Finding{Kind: Variable, Target: name, Rule: rule})
		} else if _, secret := base.Environ([]string{entry}); len(secret) > 0 && entry != name+"=" {
			s.add(Finding{Kind: Variable, Target: name, Reachable: slices.Contains(kept, entry)})
		}
	}
	return nil
}

func (s *survey) getenv(name string) string {
	for _, entry := range s.Environ {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
