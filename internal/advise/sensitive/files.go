// Package sensitive recognises the files that hold credentials and the sockets that lead out of a
// sandbox. It goes by names alone, and opens nothing but folders.
package sensitive

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// places are those that the base profile need not deny, since nothing there allows them.
var places = strings.Fields(`
	~/.claude/.credentials.json ~/.claude.json ~/.codex/auth.json ~/.gemini/oauth_creds.json
	~/.{gcloud,oci,op,1password,pki,secrets,keys,credentials,thunderbird}
	~/.{my.cnf,s3cfg,boto,bunfig.toml,yarnrc.yml,Xauthority}
	~/.config/{rclone,hub,glab-cli,doctl,sops,github-copilot,BraveSoftware,microsoft-edge}
	~/.config/containers/auth.json ~/.m2/{settings,settings-security}.xml ~/.gradle/gradle.properties
	~/.gem/credentials ~/.cache/huggingface/{token,stored_tokens} ~/.local/share/kwalletd /run/{secrets,credentials}`)

// These are credentials wherever they lie.
var (
	folderNames = []string{".ssh", ".gnupg", ".aws", ".password-store"}
	fileNames   = strings.Fields(`
		.env .env.* .netrc .pgpass .pypirc .git-credentials id_rsa* id_dsa* id_ecdsa* id_ed25519*
		*.key *key.pem *.p12 *.pfx *.jks *.kdbx *.keytab *.tfstate kubeconfig token token.json auth.json
		credentials *credentials.json credentials.toml credentials.y*ml secrets.json secrets.toml secrets.y*ml`)
	harmlessEndings = []string{".pub", ".example", ".sample", ".template", ".dist"}
)

// Credentials knows where one user's credentials would be.
type Credentials struct{ known *policy.Policy }

// For returns the credentials of the user with this home folder.
func For(home string) (*Credentials, error) {
	p := compose.Opened([]string{"base"}, policy.FilesRead)
	for _, place := range places {
		if err := p.Add(policy.FilesDeny, compose.Entry{Pattern: place}); err != nil {
			return nil, err
		}
	}
	known, err := p.Compile(policy.Spec{}, policy.Site{Workspace: "/proc", Home: home, AccountHome: home})
	return &Credentials{known}, err
}

// Is reports whether a resolved path is a credential, or lies in a folder of them.
func (c *Credentials) Is(name string) bool {
	if !c.known.File(policy.Read, name).Allowed || slices.ContainsFunc(strings.Split(name, "/"), isFolder) {
		return true
	}
	if !isFile(path.Base(name)) {
		return false
	}
	info, err := os.Lstat(name)
	return err != nil || !info.IsDir()
}

func isFolder(name string) bool { return slices.Contains(folderNames, name) }

func isFile(name string) bool {
	name = strings.ToLower(name)
	return !slices.Contains(harmlessEndings, path.Ext(name)) && MatchesAny(fileNames, name)
}

// MatchesAny reports whether a name matches one of the patterns, which are those of [path.Match].
func MatchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // the patterns are sound
		return ok
	})
}

// Named reports whether an entry of a folder is a credential by its name.
func Named(entry fs.DirEntry) bool {
	return entry.IsDir() && isFolder(entry.Name()) || entry.Type().IsRegular() && isFile(entry.Name())
}

// Known returns the well-known credentials that exist.
func (c *Credentials) Known() (names []string) {
	for _, rule := range c.known.List {
		if rule.Kind == policy.FilesDeny {
			names = append(names, glob.Matches(rule.Pattern)...)
		}
	}
	return names
}

// MayHold reports whether a folder is where credentials are kept, has one in it, or could not be
// searched to its end by the deadline.
func (c *Credentials) MayHold(dir string, deadline time.Time) (found bool) {
	if c.Is(dir) || !c.known.Throughout(policy.Read, dir) {
		return true
	}
	const anyDepth = 4096
	complete := Walk(dir, anyDepth, deadline, func(_ string, entry fs.DirEntry) bool {
		found = found || Named(entry)
		return !found
	})
	return found || !complete
}

// suspectNames match one component of a path, in lower case. They only withhold advice, where a false alarm
// costs nothing, so they take in more than the rest of this package does.
var suspectNames = slices.Concat(folderNames, fileNames, strings.Fields(`
	.azure .kube .docker gcloud keyrings .pki .terraform.d .npmrc .my.cnf oauth_creds.json .claude.json
	*credential* secret secret.* secrets secrets.* .secrets *.token *-token *_token *.pem`))

// SuspectFile reports whether any part of a path has the name of a credential.
func SuspectFile(name string) bool {
	parts := strings.Split(strings.ToLower(name), "/")
	return slices.ContainsFunc(parts, func(part string) bool { return MatchesAny(suspectNames, part) })
}
