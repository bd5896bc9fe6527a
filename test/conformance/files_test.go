//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// refuses shows that each call gets EACCES in p, and then that each works in plain.
func (p *puppet) refuses(plain *puppet, calls ...sys) {
	p.Helper()
	for _, c := range calls {
		p.expect(c.String(), p.do(c).Errno, unix.EACCES)
	}
	for _, c := range calls {
		p.expect(c.String()+" unconfined", plain.do(c).Errno, 0)
	}
}

func (p *puppet) allows(calls ...sys) {
	p.Helper()
	for _, c := range calls {
		p.expect(c.String(), p.do(c).Errno, 0)
	}
}

func toRead(name string) sys     { return opening(name, unix.O_RDONLY) }
func toWrite(name string) sys    { return opening(name, unix.O_WRONLY|unix.O_CREAT) }
func rename(from, to string) sys { return call("renameat2", cwd, from, cwd, to, 0) }
func link(from, to string) sys   { return call("linkat", cwd, from, cwd, to, 0) }
func mkdir(name string) sys      { return call("mkdirat", cwd, name, 0o755) }

// situation is a row of a table whose rows share a sandbox.
type situation struct {
	name  string
	tree  []string
	rules files
	check func(p, plain *puppet)
}

var situations = []situation{{
	name:  "a rule for a missing path leaves no placeholder",
	rules: files{"protect": {"./absent/deep"}, "write": {"~/absent"}},
	check: func(p, plain *puppet) {
		for _, name := range []string{"absent", "../absent", ".vscode", ".mcp.json", ".env"} {
			p.expect(name, plain.open(name, unix.O_PATH), unix.ENOENT)
		}
		p.allows(mkdir("../absent"), toWrite("../absent/new"), toRead("../absent/new"), mkdir("absent"))
		p.refuses(plain, mkdir("absent/deep"), mkdir(".vscode"), toWrite(".mcp.json"))
	},
}, {
	name:  "rules that name symlinks hold under both names",
	tree:  []string{"dots/rc", ".rc -> dots/rc", ".dangling -> dots/later", ".loop -> .loop"},
	rules: files{"protect": {"./.rc", "./.dangling", "./.loop"}},
	check: func(p, plain *puppet) {
		p.allows(toRead(".rc"), toWrite("dots/other"))
		p.refuses(plain, toWrite(".rc"), toWrite("dots/rc"), toWrite(".dangling"), toWrite("dots/later"),
			rename(".rc", "rc"), call("unlinkat", cwd, ".loop", 0))
	},
}, {
	name: "files and folders move between folders",
	tree: []string{"left/file", "left/dir/file", "right/"},
	check: func(p, _ *puppet) {
		p.allows(link("left/file", "right/link"), rename("left/file", "right/file"), rename("left/dir", "right/dir"),
			toRead("right/dir/file"))
	},
}, {
	name: "a grandchild gets its own entries of /proc and /dev",
	check: func(p, _ *puppet) {
		got := p.works(`echo piped | sh -c 'cat /dev/stdin; exec 7</etc/passwd; head -c4 /dev/fd/7; ` +
			`grep -cm1 /grep /proc/self/maps; echo out >/dev/stdout'`)
		if got != "piped\nroot1\nout\n" {
			p.Errorf("got %q", got)
		}
		p.allows(toRead("/proc/thread-self/status"), toRead("/proc/mounts"), toRead("/proc/self/exe"),
			opening("/proc/self/comm", unix.O_WRONLY))
	},
}, {
	name: "shared memory, temp files and devices work",
	check: func(p, _ *puppet) {
		for _, dir := range []string{"/dev/shm", "/tmp", "/var/tmp"} {
			name := fmt.Sprint(dir, "/agentd-conformance-", p.pid)
			p.allows(opening(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL), call("unlinkat", cwd, name, 0))
		}
		p.allows(toWrite("/dev/null"), toRead("/dev/urandom"),
			opening(fmt.Sprint("/proc/self/fd/", p.must("memfd_create", "m", 0)), unix.O_RDWR))
		master := p.must("openat", cwd, "/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY)
		p.must("ioctl", master, unix.TIOCSPTLCK, ints(0))
		number := intAt(p.do(call("ioctl", master, unix.TIOCGPTN, ints(0))).Args[2].Data, 0)
		terminal := p.must("openat", cwd, fmt.Sprint("/dev/pts/", number), unix.O_RDWR|unix.O_NOCTTY)
		p.must("ioctl", terminal, unix.TIOCSWINSZ, ints(24, 0))
		p.works(fmt.Sprintf("setsid -wc sh -c 'stty -F /dev/tty raw; printf mine >/dev/tty' <>/dev/pts/%d", number))
		if got := p.read(master); got != "mine" {
			p.Errorf("the terminal shows %q", got)
		}
	},
}, {
	name:  "a file that is saved by rename from outside stays allowed",
	tree:  []string{"../settings", "../settings.new"},
	rules: files{"read": {"~/settings"}},
	check: func(p, plain *puppet) {
		p.allows(toRead("../settings"))
		plain.allows(rename("../settings.new", "../settings"))
		p.allows(toRead("../settings"))
		p.refuses(plain, toWrite("../settings"))
	},
}, {
	name:  "a pattern allows saving by rename, and nothing else in that folder",
	tree:  []string{"../.agent.json"},
	rules: files{"write": {"~/.agent.json*"}},
	check: func(p, plain *puppet) {
		p.allows(toWrite("../.agent.json.tmp.123"), rename("../.agent.json.tmp.123", "../.agent.json"),
			toRead("../.agent.json"))
		p.refuses(plain, toWrite("../.agent.yaml"), toRead("../notes.txt"), toRead(".."),
			link("../notes.txt", "../.agent.json.1"), rename("../.agent.json", "../moved"))
	},
}, {
	name:  "the parent of a protected folder stays where it is",
	tree:  []string{"parent/kept/file", "decoy/kept/file", "other/"},
	rules: files{"protect": {"./parent/kept", "./planted/kept"}},
	check: func(p, plain *puppet) {
		p.refuses(plain, rename("decoy", "planted"), exchange("other", "parent"), rename("parent", "away"))
	},
}, {
	name: "a link or a rename gains no right",
	tree: []string{"frozen/file", "log/file", "spare"}, rules: files{"protect": {"./frozen"}, "no_delete": {"./log"}},
	check: func(p, plain *puppet) {
		for _, c := range []sys{
			link("frozen/file", "thawed"), link("log/file", "loose"), link("../notes.txt", "notes"),
		} {
			p.expect(c.String(), p.do(c).Errno, unix.EACCES, unix.EXDEV)
			plain.allows(c)
		}
		plain.allows(call("unlinkat", cwd, "loose", 0))
		log := p.must("openat", cwd, "log/file", unix.O_RDWR)
		p.allows(call("write", log, "x", 1), call("ftruncate", log, 1<<16))
		collapse := call("fallocate", log, unix.FALLOC_FL_COLLAPSE_RANGE, 0, 4096)
		if plain.using(opening("log/file", unix.O_RDWR), func(fd int) unix.Errno {
			return plain.try("fallocate", fd, unix.FALLOC_FL_COLLAPSE_RANGE, 0, 4096)
		}) == 0 { // few file systems can
			p.expect("collapse", p.do(collapse).Errno, unix.EACCES)
		}
		p.refuses(plain, rename("spare", "log/file"))
	},
}, {
	name: "a command is denied under each of its names",
	tree: []string{"alias -> /bin/uname"},
	check: func(p, plain *puppet) {
		p.works("printf '#!/bin/sh\\ntrue' >script; printf '#!/bin/date -r\\n' >via; chmod +x script via; ./script")
		p.refusals("/bin/uname", "/usr/bin/uname", "./alias", "date", "./via")
		execveat := call("execveat", p.must("openat", cwd, "/bin/uname", unix.O_PATH), "", 0, 0, unix.AT_EMPTY_PATH)
		p.expect("execveat", p.do(execveat).Errno, unix.EACCES, unix.EPERM)
	},
}}

var hidingSituations = []situation{{
	name: "a hidden file is hidden under every spelling",
	tree: []string{"app/.env", "app/sub/", "shortcut -> app/.env", "through -> app/sub"},
	check: func(p, plain *puppet) {
		for _, p := range []*puppet{p, plain} {
			p.must("dup3", p.must("openat", cwd, "app/.env", unix.O_PATH), fileFD, 0)
		}
		p.allows(call("faccessat", cwd, "app/.env", unix.F_OK), toRead("app"))
		p.refuses(plain, toRead("app//./.env"), toRead("shortcut"), toRead("through/../.env"),
			toRead("/proc/self/root"+p.path("app/.env")), toRead("/proc/self/cwd/app/.env"),
			toRead(fmt.Sprint("/dev/fd/", fileFD)), toRead(fmt.Sprint("/proc/thread-self/fd/", fileFD)),
			link("app/.env", "app/copy"),
			call("linkat", cwd, fmt.Sprint("/dev/fd/", fileFD), cwd, "app/copy2", unix.AT_SYMLINK_FOLLOW))
		how := call("openat2", cwd, "app/.env", []int64{0, 0, 0}, 24)
		p.expect("openat2", p.do(how).Errno, unix.EACCES, unix.ENOSYS)
		plain.allows(how, call("unlinkat", cwd, "app/.env", 0))
		p.refuses(plain, toRead(fmt.Sprint("/dev/fd/", fileFD)))
	},
}, {
	name: "a hidden name that appears later is hidden",
	tree: []string{"later/next", "later/dir/file"},
	check: func(p, plain *puppet) {
		p.refuses(plain, toWrite("later/.env"))
		p.refuses(plain, toRead("later/.env"))
		plain.allows(rename("later/next", "later/.env"), rename("later/dir", ".env"))
		p.refuses(plain, toRead("later/.env"), toRead(".env"), toRead(".env/file"), rename("later/.env", "later/shown"))
	},
}, {
	name: "a hidden file is hidden at any depth",
	check: func(p, plain *puppet) {
		const name = "a-folder-with-a-long-name"
		for depth := 1; depth <= 300; depth++ {
			p.allows(mkdir(name), call("chdir", name))
			plain.must("chdir", name)
			if slices.Contains([]int{25, 100, 300}, depth) {
				plain.allows(toWrite(".env"))
				p.refuses(plain, toRead(".env"))
				p.allows(toWrite("file"), toRead("file"))
			}
		}
		p.must("chdir", p.Workspace)
		plain.must("chdir", p.Workspace)
	},
}, {
	name: "an exception opens part of a hidden folder",
	tree: []string{"vault/key", "vault/public/file"}, rules: files{"deny": {"./vault"}, "except": {"./vault/public"}},
	check: func(p, plain *puppet) {
		p.allows(toRead("vault/public/file"), toWrite("vault/public/new"))
		p.refuses(plain, toRead("vault/key"), toRead("vault/public/../key"), toRead("vault"),
			rename("vault/key", "vault/public/key"))
	},
}}

func TestSituations(t *testing.T) {
	each(t, allModes, func(s *scene) {
		table, rules := situations, files{}
		if s.hiding {
			table = slices.Concat(table, hidingSituations)
		}
		for _, row := range table {
			s.tree(".", row.tree...)
			for kind, paths := range row.rules {
				rules[kind] = append(rules[kind], paths...)
			}
		}
		plain, p := s.unconfined(), s.confined(rules, "commands: {deny: [/bin/uname, date]}")
		for _, row := range table {
			s.Log(row.name)
			row.check(p, plain)
		}
	})
}

// Events name the resolved path, the process and the rule; and check agrees with the kernel.
func TestEventsAndCheck(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", "real/old", "real/gone", "kept/file", "log/file", "via -> real", "out -> ..", "to-kept -> kept")
		plain, p := s.unconfined(), s.confined(files{"protect": {"./kept"}, "no_delete": {"./log"}}, "")
		calls := map[string]func(name string) sys{
			"read":   toRead,
			"write":  toWrite,
			"delete": func(name string) sys { return call("unlinkat", cwd, name, 0) },
		}
		var wanted []sought
		for _, row := range []struct {
			op, name, resolved string
			verdict            audit.Verdict
		}{
			{"write", "via/new", "real/new", audit.Allow},
			{"delete", "via/../via/gone", "real/gone", audit.Allow},
			{"write", "to-kept/file", "kept/file", audit.Deny},
			{"delete", "log/file", "log/file", audit.Deny},
			{"read", "out/.ssh/id_ed25519", "../.ssh/id_ed25519", audit.Deny},
			{"read", "out/notes.txt", "../notes.txt", audit.Deny},
		} {
			c := calls[row.op](row.name)
			check := s.Do(s.Ctl("check", "--policy", s.flags[3], row.op, row.name))
			if !strings.HasPrefix(check.Out, fmt.Sprint(row.verdict, " ", row.op, " ", s.path(row.resolved), " ")) ||
				(check.Status == 0) != (row.verdict == audit.Allow) {
				s.Errorf("check %s %s: %+v", row.op, row.name, check)
			}
			if row.verdict == audit.Allow {
				p.allows(c)
			} else {
				p.refuses(plain, c)
			}
			wanted = append(wanted, sought{audit.File, row.verdict, row.op, s.path(row.resolved)})
		}
		p.allows(rename("via/old", "via/renamed"))
		wanted = append(wanted, sought{audit.File, audit.Allow, "delete", s.path("real/old")},
			sought{audit.File, audit.Allow, "write", s.path("real/renamed")})
		exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.pid))
		s.Must(err)
		for _, e := range s.recorded(slices.Clone(wanted)...) {
			if slices.ContainsFunc(wanted, func(w sought) bool { return w.matches(e) }) &&
				(e.Process.PID != p.pid || e.Process.Exe != exe || int(e.Process.UID) != s.UID || e.Rule == "") {
				s.Errorf("the event lacks process %d or its rule: %+v", p.pid, e)
			}
		}
		if r := p.sh("cat ../.ssh/id_ed25519"); strings.Contains(r.Output, harness.Secret) {
			s.Error("a child read the key")
		}
	})
}
