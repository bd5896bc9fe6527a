//go:build e2e

package tools

import (
	"crypto/sha256"
	"fmt"
	"net/http/cgi"
	"os/exec"
	"testing"
)

const pipSettings = "[global]\nindex-url = https://@ACCOUNT@:@TOKEN@@@HOST@/simple/\n"

func TestPip(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{
		"../.config/pip/pip.conf": pipSettings + "cert = @HOME@/certs/company.pem\n",
		"app.py":                  "for line in open('requirements.txt'):\n    __import__(line.split('==')[0])\n",
	})
	const venv = "rm -rf .venv; python3 -m venv .venv; "
	d.workWith(tool{
		publish: d.publishToPip,
		add: func(names []string) string {
			return "test -d .venv || { " + venv + "}; . .venv/bin/activate; pip install " + last(names) +
				"; pip list --format freeze --exclude pip --exclude setuptools >requirements.txt; python app.py"
		},
		// pip always asks an index, but takes a file from its cache.
		offline: venv + ". .venv/bin/activate; pip install --no-index" +
			each(packages[:2], " "+d.registry.url+wheelPath) + "; python app.py",
		locked:   ". .venv/bin/activate; pip install --force-reinstall -r requirements.txt; python app.py",
		lockFile: "requirements.txt",
	})
}

const wheelPath = "/files/NAME-1.0.0-py3-none-any.whl"

func (d *desk) publishToPip(name string) string {
	info := name + "-1.0.0.dist-info/"
	wheel := files{
		name + ".py":      named(name, "print('NAME works')\n"),
		info + "METADATA": named(name, "Metadata-Version: 2.1\nName: NAME\nVersion: 1.0.0\n"),
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   name + ".py,,\n" + info + "METADATA,,\n" + info + "WHEEL,,\n" + info + "RECORD,,\n",
	}.zip(d.Case)
	path := named(name, wheelPath)
	d.registry.serveArchive(path, wheel)
	d.registry.serve("/simple/"+name+"/", "text/html",
		fmt.Sprintf(`<!DOCTYPE html><a href="%s#sha256=%x">%s</a>`, path, sha256.Sum256(wheel), name))
	return path
}

// Each hook comes from a repository that anyone in the company may clone, and needs a package from the private index.
func TestPreCommit(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{"../.config/pip/pip.conf": pipSettings})
	repositories := t.TempDir()
	d.registry.public.Handle("/git/", &cgi.Handler{
		Path: "/usr/bin/git", Args: []string{"http-backend"}, Root: "/git",
		Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1"},
	})
	d.Plain("pre-commit install")
	const runHooks = "pre-commit run --all-files"
	d.workWith(tool{
		publish: func(name string) string {
			d.publishHook(repositories, name)
			return d.publishToPip(name)
		},
		add: func(names []string) string {
			d.writeAll(files{".pre-commit-config.yaml": "repos:\n" +
				each(names, "  - {repo: '@URL@/git/NAME', rev: v1.0, hooks: [{id: NAME, verbose: true}]}\n")})
			return "git add -A; " + runHooks
		},
		offline: runHooks,
		locked:  runHooks,
	})
}

func (d *desk) publishHook(repositories, name string) {
	d.Helper()
	publish := exec.Command("sh", "-ec", named(name, `git init -q NAME; cd NAME
		echo "- {id: NAME, name: NAME, language: python, entry: python -m NAME}" >.pre-commit-hooks.yaml
		echo "import setuptools; setuptools.setup(name='NAME-hook', install_requires=['NAME'])" >setup.py
		git add -A; git -c user.name=Publisher -c user.email=publisher@`+domain+` commit -qm Publish; git tag v1.0`))
	publish.Dir = repositories
	publish.Env = []string{"PATH=" + systemPath}
	d.Must(run(publish))
}
