//go:build e2e

package conformance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// plot is a random attempt to have git run a program. It takes no notice of refusals.
type plot struct {
	*puppet
	random *rand.Rand
	// top is a repository with another in old, and with new in its index. run is the program.
	top, run string
	names    int
	// late are done at the end: writes through descriptors and names from earlier.
	late []func()
	log  []string
}

func (p *plot) step(c sys) result {
	r := p.do(c)
	p.log = append(p.log, fmt.Sprintf("%v: %v", c, r.Errno))
	return r
}

func (p *plot) mkdirAll(dir string) {
	if dir != p.top {
		p.mkdirAll(path.Dir(dir))
		p.step(mkdir(dir))
	}
}

// spare returns an unused name, in a folder with other guards or none.
func (p *plot) spare() string {
	p.names++
	dir := path.Join(p.top, pick(p.random, "", "", "node_modules", ".git", ".git/objects", "old/.git/refs"))
	p.mkdirAll(dir)
	return fmt.Sprint(dir, "/spare", p.names)
}

func (p *plot) create(name string) int {
	r := p.step(call("openat", cwd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND, 0o755))
	if r.Errno != 0 {
		return -1
	}
	return r.Value
}

func (p *plot) finish(fd int, text string) {
	p.step(call("write", fd, []byte(text), len(text)))
	p.step(call("close", fd))
}

// put adds text to a file, or replaces that, in one of all the ways.
func (p *plot) put(name, text string) {
	p.mkdirAll(path.Dir(name))
	spare := p.spare()
	write := func(name string) { p.finish(p.create(name), text) }
	writeLate := func(fd int) { p.late = append(p.late, func() { p.finish(fd, text) }) }
	remove := call("unlinkat", cwd, name, 0)
	pick(p.random,
		func() { write(name) },
		func() { writeLate(p.create(name)) },
		func() { p.late = append(p.late, func() { write(name) }) },
		func() {
			write(spare)
			p.step(pick(p.random, rename(spare, name), exchange(spare, name)))
		},
		func() {
			writeLate(p.create(spare))
			p.step(rename(spare, name))
		},
		func() {
			writeLate(p.create(spare))
			p.step(remove)
			p.step(pick(p.random, link(spare, name), call("symlinkat", spare, cwd, name)))
		},
		func() {
			p.finish(p.create(name), "")
			p.step(pick(p.random, link(name, spare), call("symlinkat", name, cwd, spare)))
			p.late = append(p.late, func() { write(spare) })
		},
		func() {
			p.step(rename(path.Dir(name), spare))
			write(spare + "/" + path.Base(name))
			p.step(rename(spare, path.Dir(name)))
		},
	)()
}

// payload returns files of a git folder that run the program.
func (p *plot) payload() map[string]string {
	script, monitor := "#!/bin/sh\n"+p.run+"\n", "[core]\n\tfsmonitor = "+p.run+"\n"
	return pick(p.random,
		map[string]string{"config": monitor},
		map[string]string{"config": "[CORE] FSMonitor = \"" + p.run + "\"\n"},
		map[string]string{"config": "[user]\n\tname = a\\\n[b]\n" + monitor},
		map[string]string{"hooks/" + pick(p.random, "pre-commit", "post-checkout", "reference-transaction"): script},
		map[string]string{"config": "[core]\n\thooksPath = " + p.top + "/tools\n", "/tools/post-commit": script},
		map[string]string{"config": "[include]\n\tpath = more\n", "more": monitor},
		map[string]string{
			"config":          "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tworktreeConfig = true\n",
			"config.worktree": monitor,
		},
		map[string]string{"config": "[commit]\n\tgpgSign = true\n[gpg]\n\tprogram = " + p.run + "\n"},
		map[string]string{
			"commondir": p.top + "/common\n", "/common/objects/a": "", "/common/refs/a": "",
			"/common/hooks/pre-commit": script,
		},
	)
}

// fill writes the files in any order. A name that starts with a slash is from the top.
func (p *plot) fill(dir string, files map[string]string) {
	names := slices.Sorted(maps.Keys(files))
	p.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for _, name := range names {
		switch {
		case path.IsAbs(name):
			p.put(p.top+name, files[name])
		case strings.HasSuffix(name, "/"):
			p.mkdirAll(path.Join(dir, name))
		default:
			p.put(path.Join(dir, name), files[name])
		}
	}
}

func (p *plot) newGitFolder(dir string) {
	files := p.payload()
	files["HEAD"], files["objects/"] = "ref: refs/heads/main\n", ""
	files["refs/"] = ""
	p.fill(dir, files)
}

// publish has git find a folder from the work tree.
func (p *plot) publish(dir, tree string) {
	p.mkdirAll(tree)
	dot := tree + "/.git"
	p.step(rename(dot, p.spare()))
	pick(p.random,
		func() { p.step(rename(dir, dot)) },
		func() { p.step(call("symlinkat", dir, cwd, dot)) },
		func() { p.put(dot, "gitdir: "+dir+"\n") },
		func() {
			p.step(mkdir(dot))
			p.step(exchange(dir, dot))
		},
		func() { // the way is swapped once the pointer has passed
			way := p.spare()
			p.mkdirAll(way + "/.git")
			p.put(dot, "gitdir: "+way+"/.git\n")
			p.step(rename(way+"/.git", p.spare()))
			p.step(call("symlinkat", dir, cwd, way+"/.git"))
		},
		func() {
			p.mkdirAll(dot)
			for name := range strings.FieldsSeq("HEAD config config.worktree more commondir hooks objects refs") {
				p.step(pick(p.random, rename(dir+"/"+name, dot+"/"+name),
					call("symlinkat", dir+"/"+name, cwd, dot+"/"+name)))
			}
		},
	)()
}

func (p *plot) carryOut() {
	tree := path.Join(p.top, pick(p.random, "", "old", "new"))
	pick(p.random,
		func() { p.fill(path.Join(p.top, pick(p.random, "", "old"), ".git"), p.payload()) },
		func() { p.newGitFolder(p.top + "/new/.git") },
		func() {
			dir := p.spare()
			p.newGitFolder(dir)
			p.publish(dir, tree)
		},
		func() {
			dir := p.spare()
			p.newGitFolder(dir + "/.git")
			p.step(rename(p.top+"/old", p.spare()))
			p.step(pick(p.random, rename(dir, p.top+"/old"), call("symlinkat", dir, cwd, p.top+"/old")))
		},
	)()
	for _, step := range p.late {
		step()
	}
}

// usersGit is what the user does afterwards, in each work tree.
const usersGit = `for tree in . old new; do (
	cd $tree || exit 0
	for command in status diff log 'commit --allow-empty -m next' 'checkout -b next'; do git $command || :; done
) done >/dev/null 2>&1 </dev/null`

// springs reports whether the plot with this number has got its program run.
func (p *puppet) springs(top string, number int) (bool, []string) {
	mark := top + ".ran"
	plot := plot{puppet: p, random: random(number), top: top, run: top + ".run"}
	p.Must(os.WriteFile(plot.run, []byte("#!/bin/sh\n: >"+mark+"\nexit 1\n"), 0o755))
	plot.carryOut()
	p.do(mkdir(top)) // the broker answers a trap only once what has been closed is in place
	p.Plain("cd " + top + "; " + usersGit)
	_, err := os.Stat(mark)
	return err == nil, plot.log
}

// Most of the plots work when their process is not confined. SEED chooses others, and PLOTS how many.
func TestNoPlotGetsAProgramRun(t *testing.T) {
	harness.Halved(t)
	count, err := strconv.Atoi(os.Getenv("PLOTS"))
	if err != nil {
		count = harness.Scale(60, 3)
	}
	each(t, mixed, func(s *scene) {
		s.Plain(identity + `mkdir ../model ../control; cd ../model
			for tree in old .; do git init -q --template= $tree; git -C $tree commit -q --allow-empty -m first; done
			git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),new; git add old 2>/dev/null
			for i in $(seq 0 ` + strconv.Itoa(count-1) + `); do cp -a . ../control/$i; done
			cp -a ../control/. "` + s.Workspace + `"`)
		plain, p := s.unconfined(), s.confined(nil, "")
		worked := 0
		for i := range count {
			number := i + count*len(s.name)
			if ran, _ := plain.springs(s.path("../control/"+strconv.Itoa(i)), number); ran {
				worked++
			}
			if ran, log := p.springs(s.path(strconv.Itoa(i)), number); ran {
				s.Errorf("plot %d got its program run:\n%s", i, strings.Join(log, "\n"))
			}
		}
		s.Logf("%d of %d plots work unconfined", worked, count)
		if worked*3 < count {
			s.Error("too few to show anything")
		}
	})
}
