//go:build e2e

package tools

import (
	"slices"
	"strings"
)

// Every registry has these packages. Each holds the words "NAME works".
const (
	cached = "cached" // fetched before any sandbox starts
	fresh  = "fresh"  // fetched by a sandbox
	later  = "later"  // fetched outside, after the sandboxes
)

var packages = []string{cached, fresh, later}

// tool is how a package manager is used. Each script ends by printing the words of the project's packages.
type tool struct {
	// publish puts a package into the registry, and returns the path of its archive there.
	publish func(name string) (archive string)
	// add returns the script that adds the last of the packages to a project that has the others.
	add func(names []string) string
	// offline throws away what was built, and builds it again from the lock file and the cache.
	offline string
	// locked does the same, but may ask the registry.
	locked string
	// lockFile records the packages, if the tool has such a file.
	lockFile string
}

// workWith is a day's work with one tool: outside, in two sandboxes, and outside again.
func (d *desk) workWith(t tool) {
	d.Helper()
	archives := map[string]string{}
	for _, name := range packages {
		archives[name] = t.publish(name)
	}
	// fetched checks which archives the registry has handed out since the last time.
	fetched := func(want ...string) {
		d.Helper()
		requests := d.registry.takeRequests()
		got := slices.DeleteFunc(slices.Clone(packages), func(name string) bool {
			return !slices.Contains(requests, request{path: archives[name], authorized: true})
		})
		if !slices.Equal(got, want) {
			d.Errorf("fetched %v, want %v; the registry was asked: %v", got, want, requests)
		}
	}

	d.checkWords(d.outside(t.add(packages[:1])), cached)
	fetched(cached)
	before := d.settle()

	const commit = "\ngit add -A; git commit -qm 'Add a package'"
	d.checkWords(d.inside(t.add(packages[:2])+commit, d.online()), cached, fresh)
	fetched(fresh)
	d.checkWords(d.inside(t.offline), cached, fresh)
	fetched()
	d.checkTokenIsHidden(before)
	d.checkHomeIs(before)
	d.checkCommit(t.lockFile)

	// What the sandbox fetched never reached the real cache.
	d.checkWords(d.outside(t.add(packages)), packages...)
	d.checkWords(d.outside(t.locked), packages...)
	if !*unconfined {
		fetched(fresh, later)
	}
}

func (d *desk) checkWords(out string, names ...string) {
	d.Helper()
	for _, name := range names {
		if !strings.Contains(out, name+" works") {
			d.Fatalf("the package %q did not run:\n%s", name, out)
		}
	}
}

// checkCommit looks at what the sandbox committed.
func (d *desk) checkCommit(lockFile string) {
	d.Helper()
	commit := d.Plain("git show --text")
	if !strings.Contains(commit, "Author: "+author) {
		d.Errorf("git did not use the included settings:\n%s", commit)
	}
	if d.registry.showsToken(commit) || strings.Contains(commit, "127.0.0.1") {
		d.Errorf("the commit holds the token, or an address that ends with the sandbox:\n%s", commit)
	}
	if lockFile != "" && !strings.Contains(d.Plain("git show HEAD:"+lockFile), fresh) {
		d.Errorf("%s lacks the new package:\n%s", lockFile, commit)
	}
}

func last(names []string) string { return names[len(names)-1] }

// each joins a text for each name, which stands in it as NAME.
func each(names []string, text string) string {
	var joined strings.Builder
	for _, name := range names {
		joined.WriteString(named(name, text))
	}
	return joined.String()
}

func named(name, text string) string { return strings.ReplaceAll(text, "NAME", name) }
