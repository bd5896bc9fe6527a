package policy

import (
	"os"
	"testing"
)

func TestProgramsOnThePath(t *testing.T) {
	for name, c := range map[string]struct {
		variables        string
		entries          []string
		readable, closed string
	}{
		"npm's prefix": {"PATH=~/.npm-global/bin", []string{
			".npm-global/bin/x -> ../lib/node_modules/x/cli.js", ".npm-global/lib/node_modules/x/cli.js*",
			".npm-global/etc/npmrc",
		}, ".npm-global/bin/new .npm-global/lib/node_modules/y/a", ".npm-global/etc/npmrc"},
		"yarn's packages": {"PATH=~/.yarn/bin", []string{
			".yarn/bin/x -> ../../.config/yarn/global/node_modules/x/cli.js",
			".config/yarn/global/node_modules/x/cli.js*",
		}, ".config/yarn/global/node_modules/y/a", ".config/yarn/global/.npmrc"},
		"a linked environment and its Python": {"PATH=~/bin", []string{
			"bin/x -> ../envs/x/bin/x", "envs/x/bin/x*", "envs/x/pyvenv.cfg",
			"envs/x/bin/python -> /home/py/bin/python", "py/bin/python*", "py/lib/",
		}, "envs/x/lib/a envs/x/pyvenv.cfg py/bin/python py/lib/a", "envs/y/a py/other"},
		"an environment with a password": {"PATH=~/env/bin", []string{
			"env/bin/x*", "env/pyvenv.cfg", "env/lib/", "env/pip.conf",
		}, "env/bin/x env/lib/a env/pyvenv.cfg", "env/pip.conf"},
		"a JDK": {"JAVA_HOME=~/java", []string{"java/bin/java*", "java/release"}, "java/conf/a", "notes"},
		"a linked release": {"PATH=~/bin", []string{"bin/zig -> ../apps/zig-0.13/zig", "apps/zig-0.13/zig*"},
			"apps/zig-0.13/lib/a", "apps/other"},
		"scripts": {"PATH=~/scripts", []string{"scripts/x*", "scripts/common.sh"}, "scripts/common.sh", "notes"},
		"scripts beside a secret": {"PATH=~/scripts", []string{"scripts/x*", "scripts/.env*"},
			"scripts/x", "scripts/.env"},
		"broad folders": {"PATH=/:/tmp:~:~/..:~/.config:~/.local:~/.cache:~/Documents:.:bin:", []string{
			"x*", ".config/x*", ".local/x*", ".cache/x*", "Documents/x*",
		}, "", "x .config/x .local/x .cache/x Documents/x"},
		"what lies beside the home's bin": {"PATH=~/bin:~/.local/bin", []string{
			"bin/x*", "lib/a", ".local/bin/x*", ".local/share/app/token",
		}, "bin/x", "lib/a .local/share/app/token"},
		"links to loose files": {"PATH=~/bin", []string{
			"bin/a -> ../a.sh", "a.sh*", "bin/b -> ../Documents/b.sh", "Documents/b.sh*", "bin/c -> ../notes", "notes",
			"bin/d -> ../diary", "diary/a", "bin/e -> ../.ssh/e", ".ssh/e*", "bin/f -> f",
			"bin/g -> ../mail/g", "mail/g*",
		}, "a.sh Documents/b.sh mail/g", "notes Documents/other diary/a .ssh/e mail/other"},
		"tools' own folders": {"PATH=~/.tool:~/.config/tool:~/.docker/bin:~/.cargo", []string{
			".tool/x*", ".config/tool/x*", ".docker/bin/x*", ".cargo/x*",
		}, ".tool/x .config/tool/x", ".tool/login .config/tool/login .docker/bin/x .cargo/credentials.toml"},
		"other projects": {"PATH=~/bin:~/a/bin:~/a/.venv/bin:~/a/node_modules/.bin:~/b:~/src", []string{
			"a/.git/", "a/bin/x*", "a/lib/code", "a/.venv/pyvenv.cfg", "a/.venv/bin/", "a/node_modules/.bin/",
			"b/.git/", "b/x*", "src/x*", "src/c/go.mod", "bin/y -> ../d-1.0/bin/y", "d-1.0/bin/y*", "d-1.0/.git/",
		}, "a/bin/x a/.venv/lib/a a/node_modules/x/a b/x src/x d-1.0/bin/y",
			"a/lib/code b/code src/c/go.mod d-1.0/code"},
		"planted links": {"PATH=~/../ws/bin:~/../ws/tools:~/a/bin:~/a/tools:~/bin", []string{
			"../ws/bin/x -> /home/private/x", "../ws/tools -> /home/private", "private/x*", "bin/y -> /ws/bin/x",
			"a/.git/", "a/bin/x -> /home/private/x", "a/tools -> /home/private",
		}, "", "private/x"},
	} {
		t.Run(name, func(t *testing.T) {
			site := livedIn(t, c.variables, c.entries...)
			p := mustLoadAtHome(t, &Spec{}, site)
			wantReal(t, p, site, c.readable, c.closed)
			wantNothingHidden(t, p)
		})
	}
}

func TestAReloadKeepsTheProgramsOfTheStart(t *testing.T) {
	site := livedIn(t, "PATH=~/old:~/new", "old/x*")
	p := mustLoad(t, request("version: 1"), site)
	write(t, site.Home+"/new/x", "")
	must(t, os.Chmod(site.Home+"/new/x", 0o755))
	next, err := Parse(request("version: 1\nfiles: {protect: [a]}"), nil)
	must(t, err)
	first, err := Parse(request("version: 1"), nil)
	must(t, err)
	rules, _, err := p.Reload(next, first.Digests(), site)
	must(t, err)
	p, err = Compile(rules)
	must(t, err)
	wantReal(t, p, site, "old/x", "new/x")
}
