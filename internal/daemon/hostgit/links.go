package hostgit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// nowhere is what Git LFS inside takes for its server. It asks only the transfer agent, and never looks this name up.
const nowhere = "https://agentd.invalid"

var (
	quoter      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
)

func quote(s string) string { return `"` + quoter.Replace(s) + `"` }

// SettingsFile returns the file that git inside must include.
func SettingsFile(site policy.Site) string { return filepath.Join(site.Git, "settings") }

// WriteLinks fills the site's folder with what leads git inside to agentctl: links under the names that it answers to,
// and settings that name those. No remote's address is rewritten, so git and other tools still show the real one.
func WriteLinks(site policy.Site, p *policy.Policy) error {
	if site.Client == "" {
		return errors.New("git.allow needs agentctl inside the sandbox; give its path as client")
	}
	var err error
	link := func(name string) string {
		name = filepath.Join(site.Git, name)
		err = errors.Join(err, os.Symlink(site.Client, name))
		return name
	}
	var general, remotes strings.Builder
	if p.Git(policy.GitSign).Allowed {
		for _, format := range api.SignFormats {
			fmt.Fprintf(&general, "[gpg %q]\n\tprogram = %s\n", format, quote(link(api.GitSigner+format)))
		}
		fmt.Fprintf(&general, "[gpg \"ssh\"]\n\tdefaultKeyCommand = echo key::%s\n", api.GitDefaultKey)
	}
	file := filepath.Join(site.Git, "remotes")
	if access := p.GitAccess; len(access.Remotes) > 0 {
		dir := globEscaper.Replace(access.Dir)
		for _, pattern := range []string{dir, dir + "/worktrees/*"} {
			fmt.Fprintf(&general, "[includeIf %s]\n\tpath = %s\n", quote("gitdir:"+pattern), quote(file))
		}
		// git runs a remote helper as one of its commands, so an alias spares putting it on the PATH.
		fmt.Fprintf(&remotes, "[alias]\n\tremote-agentd = %s\n", quote("!"+text.Quote(link(api.GitRemoteHelper))))
		fmt.Fprintf(&remotes, "[lfs \"customtransfer.agentd\"]\n\tpath = %s\n", quote(link(api.GitTransferAgent)))
		fmt.Fprintf(&remotes, "[lfs %q]\n\tstandalonetransferagent = agentd\n\tlocksverify = false\n", nowhere)
		for _, r := range access.Remotes {
			fmt.Fprintf(&remotes, "[remote %s]\n\tvcs = agentd\n\tlfsurl = %s\n\tlfspushurl = %[2]s\n",
				quote(r.Name), nowhere)
		}
	}
	if !p.Git(policy.GitFetch).Allowed && !p.Git(policy.GitPush).Allowed {
		remotes.Reset() // so that git still reaches a host which the policy allows
	}
	return errors.Join(err, writeReadable(SettingsFile(site), general.String()), writeReadable(file, remotes.String()))
}

func writeReadable(name, content string) error {
	return errors.Join(os.WriteFile(name, []byte(content), 0o600), os.Chmod(name, 0o644))
}
