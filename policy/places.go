package policy

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/internal/text/settings"
)

// Places are paths that differ from one sandbox to the next. A rule may start with one, and
// then stands for one rule for each of its paths, of which there may be none.
const (
	placeCAFiles     = "$CA_FILES"     // the certificate files and folders that the environment names
	placeAutoloaded  = "$AUTOLOADED"   // what editors, shells, agents and hooks load by themselves; see guarded.go
	placeGitFiles    = "$GIT_FILES"    // git's settings, hooks and pointers, likewise
	placeGitTop      = "$GIT_TOP"      // the top of the repository, if the workspace is a subfolder
	placeGitStore    = "$GIT_STORE"    // the repository's git folder, if that is outside the workspace
	placeGitDirs     = "$GIT_DIRS"     // each git folder of the workspace's repository
	placeGitControls = "$GIT_CONTROLS" // what else chooses git's hooks and settings there
	placeIfRoot      = "$IF_ROOT"      // "/" if the sandbox's user is root
	placePrograms    = "$PROGRAMS"     // the folders on the PATH, and the packages of the programs there
	placePrivate     = "$PRIVATE"      // a folder that is destroyed with the sandbox
	placeSettings    = "$SETTINGS"     // the settings of the user's tools; see settings.go
)

var placeNames = []string{
	placeCAFiles, placeGitStore, placeGitDirs, placeGitControls, placeIfRoot, placePrivate, placePrograms,
	placeSettings, placeAutoloaded, placeGitFiles, placeGitTop,
}

var caVariables = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
	"AWS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "NPM_CONFIG_CAFILE", "npm_config_cafile", "NIX_SSL_CERT_FILE",
	"DENO_CERT",
}

// SiteVariables returns the part of an environment that a [Site] needs. It holds no secrets.
func SiteVariables(env []string) map[string]string {
	vars := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if isSiteVariable(name) || slices.Contains(gitVariables, name) && !secret.In(value) {
			vars[name] = value
		}
	}
	return vars
}

func isSiteVariable(name string) bool {
	return name == "PATH" || slices.Contains(caVariables, name) || slices.Contains(toolchainVariables, name) ||
		slices.Contains(settings.Variables, name) || slices.Contains(tempVariables, name) ||
		slices.ContainsFunc(movers, func(m mover) bool { return m.name() == name })
}

// NeedsPrivate reports whether the rules, not yet bound, use a folder of the sandbox's own.
func (r *Rules) NeedsPrivate() bool {
	for _, value := range r.SetEnv {
		if strings.Contains(value, placePrivate) {
			return true
		}
	}
	return slices.ContainsFunc(r.List, func(rule Rule) bool { return strings.Contains(rule.Pattern, placePrivate) })
}

func (b *binder) place(name string) ([]string, error) {
	switch name {
	case placePrivate:
		return []string{b.site.Private}, nil
	case placePrograms:
		return b.programs, nil
	case placeSettings:
		return nil, nil // it is bound last
	case placeCAFiles:
		return b.caFiles(), nil
	case placeIfRoot:
		if b.site.UID != 0 {
			return nil, nil
		}
		return []string{"/"}, nil
	}
	git := b.gitPlaces()
	return git.places[name], git.err
}

func (b *binder) caFiles() (files []string) {
	for _, name := range caVariables {
		for file := range strings.SplitSeq(b.site.Env[name], ":") {
			if !path.IsAbs(file) || slices.Contains(files, file) {
				continue
			}
			// A stray value must not open up the home folder or the root.
			info, err := os.Stat(file)
			holdsHome := glob.Within(b.links.Resolve(b.site.Home), b.links.Resolve(file))
			if err == nil && (info.Mode().IsRegular() || info.IsDir() && name == "SSL_CERT_DIR" && !holdsHome) {
				files = append(files, file)
			}
		}
	}
	return files
}
