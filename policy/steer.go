package policy

import "github.com/agentd/agentd/internal/match/glob"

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
	}
	// pnpm cannot link to its store across mounts. For a project in a subfolder it would then start another store in
	// the workspace, and refuse the node_modules that were made outside. Elsewhere npm's warning about this variable
	// would be a nuisance.
	store := b.site.Locate("~/.local/share/pnpm/store")
	if bound.lists(FilesCache, glob.Escape(b.links.Resolve(store))) &&
		len(glob.Matches(glob.Escape(b.site.Workspace)+"/*/pnpm-lock.yaml")) > 0 {
		set("npm_config_store_dir", store)
	}
}
