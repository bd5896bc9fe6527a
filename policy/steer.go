package policy

import (
	"path"
	"slices"

	"github.com/agentd/agentd/internal/match/glob"
)

// tempVariables name a folder for temporary files.
var tempVariables = []string{"TMPDIR", "TMP", "TEMP", "GOTMPDIR", "TMUX_TMPDIR"}

// steerTools sets the variables that some tools need in a view, unless the policy sets them itself.
func (b *binder) steerTools(bound *Rules) {
	set := func(name, value string) {
		if bound.SetEnv == nil {
			bound.SetEnv = map[string]string{}
		}
		if _, chosen := bound.SetEnv[name]; !chosen {
			bound.SetEnv[name] = value
		}
	}
	// Chromium keeps even a headless profile and its crash reports beside the user's own, which is denied.
	if bound.lists(FilesScratch, "/tmp") {
		set("CHROME_CONFIG_HOME", "/tmp")
		for _, name := range tempVariables {
			if dir := b.site.Env[name]; path.IsAbs(dir) && !bound.offers(b.links.Resolve(dir)) {
				set(name, "/tmp")
			}
		}
	}
	// pnpm cannot link to its store across mounts. It would start another in the workspace, and then refuse the
	// node_modules that were made outside.
	store := b.site.Locate("~/.local/share/pnpm/store")
	if !bound.lists(FilesCache, glob.Escape(b.links.Resolve(store))) {
		return
	}
	set("pnpm_config_store_dir", store)
	// Before version 11 it reads only npm's variables, and npm warns about this one.
	if !b.workspaceHas("package-lock.json") || b.workspaceHas("pnpm-lock.yaml") || b.workspaceHas("*/pnpm-lock.yaml") {
		set("npm_config_store_dir", store)
	}
}

// offers reports whether a folder of the host's is there in the view, for writing.
func (r *Rules) offers(dir string) bool {
	folder := Rule{Pattern: glob.Escape(dir)}
	_, covered := innermost(folderCovers(r.List), folder)
	return slices.ContainsFunc(r.List, func(rule Rule) bool {
		isCover := rule.Kind.coversFolder() && rule.Pattern == folder.Pattern
		return isCover || rule.Kind == FilesWrite && inside(folder, rule) && (rule.Real || !covered)
	})
}

func (b *binder) workspaceHas(pattern string) bool {
	return len(glob.Matches(glob.Escape(b.site.Workspace)+"/"+pattern)) > 0
}
