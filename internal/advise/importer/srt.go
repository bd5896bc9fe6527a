package importer

import (
	"maps"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// startupFiles are protected at any depth by srt, and by the tools that follow it.
const startupFiles = ".{gitconfig,gitmodules,bashrc,bash_profile,zshrc,zprofile,profile,ripgreprc}"

func (c *converter) srt(name string, root *object) {
	if !isNamedFor(srt, name) {
		c.remark(dropped, "what only fence denies",
			"nothing marks the file as fence's, so it is read as srt's; if it is fence's, put fence in its name")
	}
	c.sandboxBlock(root)
}

// sandboxBlock converts srt's settings, which are also the sandbox block of Claude Code's.
func (c *converter) sandboxBlock(o *object) {
	c.protectStartupFiles()
	c.filesystem(o.object("filesystem"))
	c.network(o.object("network"))
	c.credentials(o.object("credentials"))
}

func (c *converter) protectStartupFiles() {
	c.protectUnasked("./" + startupFiles)
	c.add("the defaults", policy.FilesProtect, "./**/"+startupFiles, "Protected there by default.")
	c.remark(wider, "protected names", "git's settings can take keys that run nothing, a checkout can restore "+
		"an editor's or agent's settings, and those are not protected in dependency folders")
}

// filesystem converts the lists that srt, Claude Code and fence share.
func (c *converter) filesystem(o *object) {
	paths := func(key string, r pathRule) {
		for _, name := range o.list(key) {
			r.what = item(o, key, name)
			if c.tool == fence {
				r.syntax = syntaxOf(name)
			}
			c.relativePath(r, name)
		}
	}
	paths("allowRead", pathRule{list: policy.FilesRead, reopening: true})
	paths("allowWrite", pathRule{list: policy.FilesWrite})
	paths("denyWrite", pathRule{list: policy.FilesProtect})
	paths("denyRead", pathRule{list: policy.FilesDeny, reopenable: c.tool != fence})
}

// network converts the lists that srt, Claude Code and fence share.
func (c *converter) network(o *object) {
	for _, domain := range o.list("allowedDomains") {
		c.allowDomain(item(o, "allowedDomains", domain), domain)
	}
	reasons := decode[map[string]string](o, o.remove("deniedDomainReasons"), "an object of strings")
	denied := o.list("deniedDomains")
	for _, domain := range denied {
		c.denyDomain(item(o, "deniedDomains", domain), domain, strings.ReplaceAll(reasons[domain], "\x00", ""))
	}
	for _, domain := range slices.Sorted(maps.Keys(reasons)) {
		if !slices.Contains(denied, domain) {
			c.remark(dropped, item(o, "deniedDomainReasons", domain), "deniedDomains has no such entry")
		}
	}
	for _, socket := range o.list("allowUnixSockets") {
		what := item(o, "allowUnixSockets", socket)
		c.offer(what, policy.SocketsAllow, glob.Escape(socket), "on Linux this entry has had no effect")
	}
}

func (c *converter) credentials(o *object) {
	mode := func(entry *object, what string) {
		if entry.text("mode") != "deny" {
			c.remark(narrower, what, "it is withheld, not masked")
		}
	}
	for _, file := range o.objects("files") {
		name := file.text("path")
		c.relativePath(pathRule{what: item(file, "path", name), list: policy.FilesDeny}, name)
		mode(file, item(file, "path", name))
	}
	for _, variable := range o.objects("envVars") {
		name := variable.text("name")
		c.add(item(variable, "name", name), policy.EnvDrop, variablePattern(name), "")
		mode(variable, item(variable, "name", name))
	}
}
