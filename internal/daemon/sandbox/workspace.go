package sandbox

import (
	"fmt"
	"path/filepath"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// checkUnnamedWorkspace keeps a process's current folder from becoming its workspace if that would take in the
// home folder. Every terminal starts there, and every service at the root.
func (s *Sandbox) checkUnnamedWorkspace(first *candidate, site policy.Site) error {
	home, err := userfs.Do(s.life.alive, s.files, func() (string, error) { return homeWithin(site), nil })
	if err != nil || home == "" {
		return err
	}
	folder, remedy := "the current folder", "change to a project's folder"
	if first.mode != api.Launch {
		folder, remedy = fmt.Sprintf("the folder of process %d", first.PID), "name a project's folder with --workspace"
	}
	relation := "is the home folder"
	if home != site.Workspace {
		relation = "holds the home folder " + home
	}
	return api.NoWorkspace.Errorf("%s, %s, %s, so the sandbox could read and change all of your files; "+
		"%s, or give %s if you mean that",
		folder, site.Workspace, relation, remedy, text.Command([]string{"--workspace", site.Workspace}))
}

// homeWithin returns a home folder that is the workspace or lies in it, or "". The workspace is a resolved path.
func homeWithin(site policy.Site) string {
	links := glob.Links{}
	for _, home := range []string{site.Home, site.AccountHome} {
		if !filepath.IsAbs(home) {
			continue
		}
		// The folder that holds a link to the home folder counts too, since the link could be replaced.
		for _, step := range links.Follow(glob.Escape(home)) {
			name, _ := glob.Literal(step.Pattern)
			if glob.Within(name, site.Workspace) {
				return name
			}
		}
	}
	return ""
}
