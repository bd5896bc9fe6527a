package policy

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// storeTools has the programs that fill a cache, where the folder is not named after its one program. A name that
// starts with ./ is a script in the workspace that fetches the tool.
var storeTools = map[string][]string{
	"~/.bun":               {"bun"},
	"~/.bundle":            {"bundle"},
	"~/.cache/coursier":    {"cs", "sbt"},
	"~/.cache/deno":        {"deno"},
	"~/.cache/go-build":    {"go"},
	"~/.cache/node-gyp":    {"npm"},
	"~/.cache/pip":         {"python3"},
	"~/.cache/pypoetry":    {"poetry"},
	"~/.cargo":             {"cargo"},
	"~/.gradle":            {"gradle", "./gradlew"},
	"~/.ivy2":              {"sbt"},
	"~/.local/share/NuGet": {"dotnet"},
	"~/.local/share/pnpm":  {"pnpm"},
	"~/.m2":                {"mvn", "./mvnw"},
	"~/.npm":               {"npm"},
	"~/.nuget":             {"dotnet"},
	"~/.pub-cache":         {"dart"},
	"~/.yarn":              {"./.yarnrc.yml"},
	"~/go":                 {"go"},
}

// hasToolFor reports whether the user has a program that would make this missing cache folder.
func (b *binder) hasToolFor(folder string) bool {
	if b.inTemporaryFolder(folder) {
		return false
	}
	for _, move := range b.moves {
		if b.links.Resolve(move.to) == folder {
			return true
		}
	}
	pattern := glob.Escape(folder)
	for i := range b.trails {
		t := &b.trails[i]
		usual := t.rule.Pattern
		leadsHere := t.steps[len(t.steps)-1].Pattern == pattern
		if leadsHere && b.isUsual(t.rule) && b.links.Resolve(b.locate(usual)) == folder {
			return usual == usualCache || slices.ContainsFunc(toolsOf(usual), b.hasProgram)
		}
	}
	return false
}

// isUnused reports whether a profile's rule names a missing cache of a tool that the user does not have.
func (b *binder) isUnused(rule Rule) bool {
	name, plain := glob.Literal(rule.Pattern)
	return plain && !b.isOwn(rule) && !isFolder(name) && !b.hasToolFor(name)
}

func toolsOf(usual string) []string {
	for dir := usual; dir != "~"; dir = path.Dir(dir) {
		if tools, listed := storeTools[dir]; listed {
			return tools
		}
	}
	return []string{strings.TrimPrefix(path.Base(usual), ".")}
}

func (b *binder) hasProgram(name string) bool {
	if strings.HasPrefix(name, "./") {
		return unix.Access(path.Join(b.site.Workspace, name), unix.F_OK) == nil
	}
	if b.toolFolders == nil {
		b.toolFolders = b.findToolFolders()
	}
	holds := func(dir string) bool { return unix.Access(dir+"/"+name, unix.F_OK) == nil }
	return slices.ContainsFunc(b.toolFolders, holds)
}

// findToolFolders returns each folder on the PATH once, but for those that hold an administrator's programs.
func (b *binder) findToolFolders() []string {
	dirs := []string{"/usr/bin"}
	for _, dir := range b.site.programFolders() {
		if path.Base(dir) != "sbin" && path.Base(dir) != "games" {
			dirs = append(dirs, b.links.Resolve(dir))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}
