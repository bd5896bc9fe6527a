package importer

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// workspaceRoots stands for the workspace, and each further root of a profile.
const workspaceRoots = ":workspace_roots"

// accessLists has the list for each of Codex's words. none is an older deny.
var accessLists = map[string]policy.Kind{
	"read": policy.FilesRead, "write": policy.FilesWrite, "deny": policy.FilesDeny, "none": policy.FilesDeny,
}

// codexPlace is a path or a special place, and a path beneath that, which may be ".".
type codexPlace struct{ base, below string }

type codexEntry struct {
	what string
	list policy.Kind
}

// builtIn adds a built-in profile, and reports whether name is one.
func (s *codexSettings) builtIn(name string) bool {
	set := func(base, below string, list policy.Kind) {
		s.entries[codexPlace{base, below}] = codexEntry{"the profile " + name, list}
	}
	switch name {
	case readOnlyProfile:
		set(":root", ".", policy.FilesRead)
	case workspaceProfile:
		set(":root", ".", policy.FilesRead)
		set(workspaceRoots, ".", policy.FilesWrite)
		for _, folder := range []string{".git", ".agents", ".codex", ".aws"} {
			set(workspaceRoots, folder, policy.FilesRead)
		}
	case fullProfile:
		set(":root", ".", policy.FilesWrite)
		set(workspaceRoots, ".", policy.FilesWrite)
		s.network.enabled = true
	default:
		return false
	}
	return true
}

// readEntries adds the filesystem table of a profile, whose entries replace inherited ones.
func (s *codexSettings) readEntries(o *object) {
	o.remove("glob_scan_max_depth") // a policy's patterns hold at any depth
	set := func(in *object, m member, place codexPlace) {
		access := in.oneOf(m, slices.Sorted(maps.Keys(accessLists))...)
		s.entries[place] = codexEntry{in.name(m.key), accessLists[access]}
	}
	for m := range o.all() {
		base := m.key
		if base == ":project_roots" { // its older name
			base = workspaceRoots
		}
		if m.value.Value.Kind() != '{' {
			set(o, m, codexPlace{base, "."})
			continue
		}
		scoped := o.child(m)
		for below := range scoped.all() {
			set(scoped, below, codexPlace{base, below.key})
		}
	}
}

// codexDenyRead converts the denials of a requirements.toml, which nothing reopens.
func (c *converter) codexDenyRead(s *codexSettings, o *object) {
	c.source = c.literal(s.dir)
	for _, name := range o.list("deny_read") {
		c.relativePath(pathRule{what: item(o, "deny_read", name), list: policy.FilesDeny, syntax: syntaxOf(name)}, name)
	}
}

func (c *converter) addCodexFiles(s *codexSettings) {
	whole := s.entries[codexPlace{":root", "."}].list
	c.unlistedDenied = whole != policy.FilesRead && whole != policy.FilesWrite
	if c.unlistedDenied {
		c.remark(wider, "unlisted files", "the system, toolchains and their settings stay readable")
	}
	first := len(c.paths)
	byName := func(a, b codexPlace) int { return cmp.Or(cmp.Compare(a.base, b.base), cmp.Compare(a.below, b.below)) }
	for _, place := range slices.SortedFunc(maps.Keys(s.entries), byName) {
		c.codexPath(s, place, s.entries[place])
	}
	c.narrowWrites(c.paths[first:])
	if s.entries[codexPlace{workspaceRoots, ".git"}].list == policy.FilesRead {
		c.add("the defaults", policy.FilesProtect, "$GIT_STORE", "The git folder, if it is outside the workspace.")
	}
}

func (c *converter) codexPath(s *codexSettings, place codexPlace, e codexEntry) {
	r := pathRule{what: e.what, list: e.list, syntax: syntaxOf(place.base + place.below)}
	if s.readOnly && r.list == policy.FilesWrite {
		r.list = policy.FilesRead
		c.remark(narrower, e.what, "allowed_sandbox_modes lets nothing be written")
	}
	r.reopenable = r.restricts()
	r.reopening = !r.restricts()
	switch {
	case place.base == workspaceRoots:
		for _, start := range c.codexRoots(s) {
			c.path(r, start, "./"+place.below)
		}
	case !strings.HasPrefix(place.base, ":"):
		c.path(r, ".", place.base+"/"+place.below)
	case place == codexPlace{":root", "."} && r.list == policy.FilesWrite:
		c.remark(narrower, e.what, "not every file is writable; add to files.write")
	case place == codexPlace{":root", "."}, place.base == ":minimal" && r.list == policy.FilesRead:
	case place.base == ":slash_tmp" && r.restricts():
		c.path(r, ".", "/tmp/"+place.below)
	case place.base == ":slash_tmp", place.base == ":tmpdir":
		c.remark(dropped, e.what, "the sandbox has a temporary folder of its own, and not the host's")
	case r.list == policy.FilesWrite:
		c.remark(dropped, e.what, "a policy has no such place")
	default:
		c.remark(wider, e.what, "a policy has no such place, so what this restricts is lost")
	}
}

// codexRoots returns the patterns of the folders that workspaceRoots stands for.
func (c *converter) codexRoots(s *codexSettings) []string {
	starts := []string{"."}
	for _, root := range slices.Sorted(maps.Keys(s.roots)) {
		below, inHome := strings.CutPrefix(root+"/", "~/")
		switch {
		case !s.roots[root]:
		case inHome:
			starts = append(starts, c.literal(filepath.Join(c.site.Home, below)))
		case filepath.IsAbs(root):
			starts = append(starts, c.literal(filepath.Clean(root)))
		default:
			starts = append(starts, c.literal(filepath.Join(s.dir, root)))
		}
	}
	return starts
}

// narrowWrites makes a readable path inside a writable one protected, since there the longer path wins.
func (c *converter) narrowWrites(rules []pathRule) {
	writes := slices.DeleteFunc(slices.Clone(rules), func(r pathRule) bool { return r.list != policy.FilesWrite })
	for i, r := range rules {
		around := func(w pathRule) bool { return glob.Within(r.folder, w.folder) && (r.wild || r.folder != w.folder) }
		if r.list != policy.FilesRead || !slices.ContainsFunc(writes, around) {
			continue
		}
		rules[i].list = policy.FilesProtect
		for _, other := range rules {
			switch {
			case other.list == policy.FilesWrite && !r.wild && glob.Within(other.folder, r.folder):
				c.remark(narrower, other.what, "it lies in a folder that is only readable, and stays so")
			case r.reopens(other):
				c.remark(narrower, r.what, "it lies in a denied folder, and stays denied")
			}
		}
	}
}
