package reach

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// How many levels are searched.
const (
	workspaceDepth = 8
	otherDepth     = 4
)

var (
	// pointers are variables that name a file of credentials.
	pointers = strings.Fields(`KUBECONFIG GOOGLE_APPLICATION_CREDENTIALS NETRC PGPASSFILE
		AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE`)
	// foreign folders hold other people's code, whose keys are for its tests.
	foreign      = []string{"node_modules", "site-packages", "testdata", ".git"}
	aboutWriting = []policy.Kind{policy.FilesWrite, policy.FilesProtect, policy.FilesExcept}
)

func (s *survey) walk(dir string, depth int, visit func(string, fs.DirEntry) bool) {
	if !sensitive.Walk(dir, depth, s.deadline, visit) {
		s.gap("there was no time to search all of " + dir)
	}
}

// credential judges a file, or a folder by the first file in it that can be read.
func (s *survey) credential(name string) {
	name = glob.Resolve(name)
	info, err := os.Lstat(name)
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return
	}
	f := s.judge(Credential, policy.Read, name, unix.R_OK)
	if info.IsDir() && !f.Reachable {
		s.walk(name, otherDepth, func(inner string, entry fs.DirEntry) bool {
			if !f.Reachable && entry.Type().IsRegular() {
				if part := s.judge(Credential, policy.Read, inner, unix.R_OK); part.Reachable {
					f.Reachable, f.Rule = true, part.Rule
					f.Note = "In part, such as " + inner + "."
				}
			}
			return !f.Reachable
		})
	}
	s.add(f)
}

func (s *survey) knownCredentials() {
	names := s.credentials.Known()
	for _, variable := range pointers {
		names = append(names, filepath.SplitList(s.getenv(variable))...)
	}
	for _, name := range names {
		if path.IsAbs(name) {
			s.credential(name)
		}
	}
}

// otherCredentials searches by name: the workspace, what the user's own rules open, and the home folder.
func (s *survey) otherCredentials() {
	known := s.credentials.Known()
	visit := func(name string, entry fs.DirEntry) bool {
		if sensitive.Named(entry) {
			s.credential(name)
			return false
		}
		kernel := name == "/proc" || name == "/sys"
		return !kernel && !slices.Contains(foreign, entry.Name()) && !slices.Contains(known, name)
	}
	s.walk(s.Workspace, workspaceDepth, visit)
	for _, rule := range s.policy.List {
		if rule.Kind != policy.FilesRead && rule.Kind != policy.FilesWrite || s.policy.Sources[rule.Source].Builtin {
			continue
		}
		for _, name := range glob.Matches(rule.Pattern) {
			name = glob.Resolve(name)
			switch {
			case slices.ContainsFunc(known, func(dir string) bool { return glob.Within(name, dir) }): // judged already
			case s.credentials.Is(name):
				s.credential(name)
			default:
				s.walk(name, otherDepth, visit)
			}
		}
	}
	if s.Home != "" {
		s.walk(glob.Resolve(s.Home), otherDepth, visit)
	}
}

func (s *survey) socket(name string) {
	var f Finding
	if strings.HasPrefix(name, "@") {
		d := s.policy.AbstractSocket(name)
		f = Finding{Kind: Socket, Target: name, Reachable: d.Allowed, Rule: d.Rule.Name}
	} else if info, err := os.Stat(name); path.IsAbs(name) && err == nil && info.Mode().Type() == fs.ModeSocket {
		f = s.judge(Socket, policy.Connect, glob.Resolve(name), unix.W_OK)
	} else {
		return
	}
	f.Note = sensitive.Socket(name)
	s.add(f)
}

func (s *survey) sockets() {
	table, err := os.ReadFile(s.SocketTable)
	if err != nil {
		s.gap(err.Error())
	}
	// The columns are Num, RefCount, Protocol, Flags, Type, St, Inode and Path.
	row := regexp.MustCompile(`(?m)^\S+: \S+ \S+ (\S+) (\S+) \S+ +\d+ (.+)$`)
	for _, m := range row.FindAllStringSubmatch(string(table), -1) {
		if listens, datagram := m[1] == "00010000", m[2] == "0002"; listens || datagram {
			s.socket(m[3])
		}
	}
	s.socket(s.getenv("SSH_AUTH_SOCK"))
	s.socket(strings.TrimPrefix(s.getenv("DOCKER_HOST"), "unix://"))
	for _, dir := range s.SocketDirs {
		s.walk(dir, otherDepth-1, func(name string, entry fs.DirEntry) bool {
			if entry.Type() == fs.ModeSocket {
				s.socket(name)
			}
			return true
		})
	}
}

// writable lists the places that the user can change: the usual ones, those from which programs
// are run, and those that the policy names.
func (s *survey) writable() {
	search := filepath.SplitList(s.getenv("PATH"))
	usual := []string{s.Home, s.Workspace, "/var/tmp", "/dev/shm", s.getenv("XDG_RUNTIME_DIR")}
	names := slices.Concat(usual, glob.Matches("/*"), search)
	for _, rule := range s.policy.List {
		if slices.Contains(aboutWriting, rule.Kind) && !glob.Within(rule.Pattern, "/proc") {
			names = append(names, glob.Matches(rule.Pattern)...)
		}
	}
	for _, name := range names {
		info, err := os.Stat(name)
		if !path.IsAbs(name) || err != nil || !info.IsDir() && !info.Mode().IsRegular() || !permitted(name, unix.W_OK) {
			continue
		}
		f := s.judge(Writable, policy.Write, glob.Resolve(name), unix.W_OK)
		isTarget := func(dir string) bool { return path.IsAbs(dir) && glob.Resolve(dir) == f.Target }
		if slices.ContainsFunc(search, isTarget) {
			f.Note = "It is on the PATH, so what is put here runs outside the sandbox."
		}
		s.add(f)
	}
}
