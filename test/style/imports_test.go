package style

import (
	"go/ast"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers is the map of CONTRIBUTING.md, from the top down. A package may import those of its own folder, of the
// layers below, and of the folders to its right.
var layers = [][]string{
	{"test", "packaging", "examples"},
	{"cmd"},
	{"internal/daemon", "internal/cli"},
	{"internal/enter", "internal/advise", "internal/workspace"},
	{"internal/helper"},
	{"internal/api", "internal/audit"},
	{"bpf", "netfilter", "seccomp", "landlock"},
	{"policy"},
	{"internal/git", "internal/match", "internal/linux", "internal/text", "internal/version"},
}

// apart lists the neighbours of which the first must not import the second all the same.
var apart = map[string]string{"internal/daemon": "internal/cli"}

func within(name, folder string) bool { return name == folder || strings.HasPrefix(name, folder+"/") }

// place returns the folder of the map that holds a package, and its rank from the top.
func place(t *testing.T, name string) (folder string, rank int) {
	t.Helper()
	for rank, folder := range slices.Concat(layers...) {
		if within(name, folder) {
			return folder, rank
		}
	}
	t.Fatalf("%s is not on the map; move it, or add it here and to CONTRIBUTING.md", name)
	return "", 0
}

// imports returns what each package's own code imports. The module's packages are named by their folders.
func imports(t *testing.T) map[string][]string {
	t.Helper()
	all := map[string][]string{}
	for _, file := range sources(t) {
		if file.isTest() {
			continue
		}
		list := all[file.folder()]
		for _, spec := range file.Imports {
			name, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
			list = append(list, strings.TrimPrefix(name, module))
		}
		slices.Sort(list)
		all[file.folder()] = slices.Compact(list)
	}
	return all
}

func TestImportsPointDown(t *testing.T) {
	all := imports(t)
	for name, list := range all {
		folder, rank := place(t, name)
		for _, imported := range list {
			if _, ours := all[imported]; !ours {
				continue
			}
			if other, otherRank := place(t, imported); otherRank < rank || apart[folder] == other {
				t.Errorf("%s imports %s, which is not below it", name, imported)
			}
		}
	}
}

// What is linked into a program runs its initialisers with that program's rights, and at each of its starts.
func TestProgramsLinkOnlyWhatTheyNeed(t *testing.T) {
	all := imports(t)
	const manPages = "github.com/spf13/cobra/doc"
	helpersDoWithout := []string{
		"internal/daemon", "internal/cli", "internal/enter", "internal/advise", "internal/workspace", "internal/api",
		"internal/audit/store", "internal/linux/cgroup", "bpf", "netfilter",
		"github.com/godbus", "github.com/cilium", "github.com/klauspost",
	}
	for program, unwanted := range map[string][]string{
		"cmd/agentd-broker": append([]string{"net/http", "crypto/tls"}, helpersDoWithout...),
		"cmd/agentd-proxy":  append([]string{"internal/helper/broker", "seccomp"}, helpersDoWithout...),
		"cmd/agentctl":      {"internal/daemon", "internal/helper/broker", "bpf", "netfilter", manPages},
		"cmd/agentd":        {"internal/cli", manPages},
	} {
		importers := map[string]string{program: ""}
		for queue := []string{program}; len(queue) > 0; queue = queue[1:] {
			for _, imported := range all[queue[0]] {
				if _, seen := importers[imported]; !seen {
					importers[imported] = queue[0]
					queue = append(queue, imported)
				}
			}
		}
		if len(importers) == 1 {
			t.Errorf("found no import of %s", program)
		}
		for _, name := range slices.Sorted(maps.Keys(importers)) {
			if slices.ContainsFunc(unwanted, func(folder string) bool { return within(name, folder) }) {
				t.Errorf("%s links %s, through %s", program, name, importers[name])
			}
		}
	}
}

// identityChanges are the names, in the packages unix and syscall, by which a process changes who it is or what it may.
var identityChanges = strings.Fields(`
	Setuid Setgid Setreuid Setregid Setresuid Setresgid Setfsuid Setfsgid SetfsuidRetUid SetfsgidRetGid Setgroups
	Seteuid Setegid Capset Credential SYS_SETUID SYS_SETGID SYS_SETRESUID SYS_SETRESGID SYS_SETFSUID SYS_SETFSGID
	SYS_SETGROUPS SYS_CAPSET PR_SET_KEEPCAPS PR_SET_SECUREBITS PR_CAPBSET_DROP PR_CAP_AMBIENT PR_SET_NO_NEW_PRIVS
	PR_SET_DUMPABLE`)

func TestIdentityChangesInOnePackage(t *testing.T) {
	const home = "internal/linux/identity"
	atHome := 0
	for _, file := range sources(t) {
		if file.isTest() || within(file.name, "test") {
			continue
		}
		for node := range ast.Preorder(file.File) {
			selector, ok := node.(*ast.SelectorExpr)
			if !ok || !slices.Contains(identityChanges, selector.Sel.Name) {
				continue
			}
			pkg, ok := selector.X.(*ast.Ident)
			switch {
			case !ok || pkg.Name != "unix" && pkg.Name != "syscall":
			case file.folder() == home:
				atHome++
			default:
				t.Errorf("%s:%d: %s.%s belongs in %s", file.name, file.line(node), pkg.Name, selector.Sel.Name, home)
			}
		}
	}
	if atHome == 0 {
		t.Errorf("found no change of identity in %s", home)
	}
}
