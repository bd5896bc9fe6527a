package policy

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	policyFile = "/nowhere/policy.yaml"
	// bare starts a policy that inherits nothing.
	bare = "version: 1\nextends: []\n"
)

// nowhere does not exist, so that no symlink of the host can change a verdict.
var nowhere = Site{Workspace: "/nowhere/ws", Home: "/nowhere/home", AccountHome: "/nowhere/home", UID: 1000,
	Private: "/nowhere/private"}

// request returns the request for a policy, and for further files given as name, text, name, text.
func request(text string, more ...string) *Spec {
	r := &Spec{Policy: policyFile, Files: map[string]string{policyFile: text}}
	for i := 0; i < len(more); i += 2 {
		r.Files[filepath.Join("/nowhere", more[i])] = more[i+1]
	}
	return r
}

func load(r, baseline *Spec, site Site) (*Policy, []string, error) {
	rules, err := Parse(r, baseline)
	if err != nil {
		return nil, nil, err
	}
	bound, warnings, err := rules.Bind(site)
	if err != nil {
		return nil, nil, err
	}
	p, err := Compile(bound)
	return p, warnings, err
}

func mustLoad(t testing.TB, r *Spec, site Site) *Policy {
	t.Helper()
	p, _, err := load(r, nil, site)
	must(t, err)
	return p
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err is an *Error that starts with place and holds words.
func wantError(t *testing.T, err error, place, words string) {
	t.Helper()
	if _, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(err.Error(), place) ||
		!strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want %s … %s", err, place, words)
	}
}

// wantRights checks paths below dir against letters: read, write, delete and connect.
func wantRights(t *testing.T, p *Policy, dir string, want map[string]string) {
	t.Helper()
	for name, letters := range want {
		if got := rightsOf(p, filepath.Join(dir, name)); got != letters {
			t.Errorf("%s: rights %q, want %q", name, got, letters)
		}
	}
}

func rightsOf(p *Policy, path string) (letters string) {
	for _, op := range []Op{Read, Write, Delete, Connect} {
		if p.File(op, path).Allowed {
			letters += string(op[:1])
		}
	}
	return letters
}

// wantGuards takes "judged" for a name that the broker judges, "hook", "autoloaded", or "" for no guard.
func wantGuards(t *testing.T, p *Policy, dir string, want map[string]string) {
	t.Helper()
	words := map[Guarded]string{GitName: "judged", GitHook: "hook", Autoloaded: "autoloaded"}
	for name, word := range want {
		if got := words[p.Guard(filepath.Join(dir, name)).Guarded]; got != word {
			t.Errorf("%s: guard %q, want %q", name, got, word)
		}
	}
}

// tree makes a folder with the folders ws and home, and the given "folder/", "file" and
// "link -> target". An absolute target starts at that folder.
func tree(t *testing.T, entries ...string) (root string, site Site) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for _, entry := range append([]string{"ws/", "home/"}, entries...) {
		name, target, isLink := strings.Cut(entry, " -> ")
		name = root + "/" + name
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if filepath.IsAbs(target) {
			target = root + target
		}
		if isLink {
			must(t, os.Symlink(target, name))
		} else if !strings.HasSuffix(name, "/") {
			write(t, name, "")
		}
	}
	return root, Site{Workspace: root + "/ws", Home: root + "/home", AccountHome: root + "/home", UID: 1000}
}

func write(t *testing.T, name, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(text), 0o644))
}
