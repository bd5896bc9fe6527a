package policy

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

//go:embed profiles/*.yaml
var builtin embed.FS

// Spec says which policy a user wants. Its paths are absolute.
type Spec struct {
	// Policy is the path of a policy file, and Profile the name of a profile. With both, the
	// file extends the profile; with neither, the profile is default.
	Policy  string `json:"policy,omitempty"`
	Profile string `json:"profile,omitempty"`
	// These entries are added to files.read, files.write, network.allow and git.allow.
	AllowRead  []string `json:"allow_read,omitempty"`
	AllowWrite []string `json:"allow_write,omitempty"`
	AllowHost  []string `json:"allow_host,omitempty"`
	AllowGit   []string `json:"allow_git,omitempty"`
	// AuditOnly refuses only what the baseline does, and records what else would be refused.
	AuditOnly bool `json:"audit_only,omitempty"`
	// Checkpoint, if it is given, takes the place of the policy's key.
	Checkpoint *bool `json:"checkpoint,omitempty"`
	// ProfileDirs are searched in order for a profile that is not built in.
	ProfileDirs []string `json:"profile_dirs,omitempty"`
	// Files holds the text of every file that the policy needs, by path. It lets the daemon
	// parse a policy without opening a path that a caller named.
	Files map[string]string `json:"files,omitempty"`

	// ReadFiles leaves these for CredentialValues.
	credentials []Credential
	setEnv      map[string]string
	// ReadFiles leaves this for AllowsHosts.
	allowsHosts bool
}

// ReadFiles fills r.Files from the file system, and reports the first mistake in them.
func (r *Spec) ReadFiles() error {
	r.Files = map[string]string{}
	l := &loader{}
	l.use(r, r.recordFile)
	top, err := l.loadSpec()
	if err == nil {
		r.credentials, r.setEnv = l.rules.Credentials, top.setEnv
		r.allowsHosts = l.rules.has(NetworkAllow)
	}
	return err
}

func (r *Spec) recordFile(path string) (string, error) {
	if text, ok := r.Files[path]; ok {
		return text, nil // a pipe can be read only once
	}
	text, err := readText(path)
	if err == nil {
		r.Files[path] = text
	}
	return text, err
}

func (r *Spec) file(path string) (string, error) {
	if text, ok := r.Files[path]; ok {
		return text, nil
	}
	return "", fs.ErrNotExist
}

var errTooBig = fmt.Errorf("it is larger than %d MiB; split it and use extends", maxFileSize>>20)

// readText reads a file as UTF-8, or as UTF-16 if it starts with that byte order mark.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return "", errors.Unwrap(err)
	}
	if len(raw) > maxFileSize {
		return "", errTooBig
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.Nop.NewDecoder()), string(raw))
	if err != nil || !utf8.ValidString(text) || strings.ContainsRune(text, utf8.RuneError) {
		return "", errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	return text, nil
}

// Profiles returns the names of the built-in profiles that a user can choose.
func Profiles() []string {
	entries, _ := builtin.ReadDir("profiles") // embedded, so it cannot fail
	var names []string
	for _, e := range entries {
		if name := strings.TrimSuffix(e.Name(), ".yaml"); name != guardProfile {
			names = append(names, name)
		}
	}
	return names
}
