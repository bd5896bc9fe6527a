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
// home folder, or a temporary folder that all programs share. Every terminal starts in the first, and every service at
// the root.
func (s *Sandbox) checkUnnamedWorkspace(first *candidate, site policy.Site) error {
	danger, err := userfs.Do(s.life.alive, s.files, func() (string, error) { return dangerOf(site), nil })
	if err != nil || danger == "" {
		return err
	}
	folder, remedy := "the current folder", "change to a project's folder"
	if first.mode != api.Launch {
		folder, remedy = fmt.Sprintf("the folder of process %d", first.PID), "name a project's folder with --workspace"
	}
	return api.NoWorkspace.Errorf("%s, %s, %s; %s, or give %s if you mean that",
		folder, site.Workspace, danger, remedy, text.Command([]string{"--workspace", site.Workspace}))
}

// dangerOf says what a workspace would open that is no project's, or returns "".
func dangerOf(site policy.Site) string {
	for _, kind := range []struct {
		folders      []string
		name, opened string
	}{
		{[]string{site.Home, site.AccountHome}, "the home folder", "all of your files"},
		{policy.TemporaryFolders, "the shared temporary folder", "other programs' temporary files"},
	} {
		const consequence = ", so the sandbox could read and change "
		switch found := firstWithin(kind.folders, site.Workspace); found {
		case "":
		case site.Workspace:
			return "is " + kind.name + consequence + kind.opened
		default:
			return "holds " + kind.name + " " + found + consequence + kind.opened
		}
	}
	return ""
}

// firstWithin returns one of the folders that is the workspace or lies in it, or "". The workspace is a resolved path.
func firstWithin(folders []string, workspace string) string {
	links := glob.Links{}
	for _, folder := range folders {
		if !filepath.IsAbs(folder) {
			continue
		}
		// The folder that holds a link to it counts too, since the link could be replaced.
		for _, step := range links.Follow(glob.Escape(folder)) {
			name, _ := glob.Literal(step.Pattern)
			if glob.Within(name, workspace) {
				return name
			}
		}
	}
	return ""
}
