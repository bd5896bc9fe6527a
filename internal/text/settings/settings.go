// Package settings knows where tools keep a user's settings, and makes copies of them that hold no secret.
//
// A copy is written anew from what was parsed, so nothing that was not understood gets into it. Comments are left
// out, since they hold old tokens.
package settings

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Format is the syntax and the meaning of a file. The values are stored.
type Format string

// The formats.
const (
	Git          Format = "git"
	Signers      Format = "signers" // ssh's allowed signers: public keys
	Plain        Format = "plain"   // text whose comments matter, such as a commit's template
	Certificates Format = "certificates"
	Verbatim     Format = "verbatim" // a file that has no secrets
	Npm          Format = "npm"      // also pnpm's
	Yarn1        Format = "yarn1"
	Yarn         Format = "yarn"
	Pnpm         Format = "pnpm" // its config.yaml
	Pip          Format = "pip"
	UV           Format = "uv"
	Cargo        Format = "cargo"
	Maven        Format = "maven"
	Gradle       Format = "gradle"
	GradleScript Format = "gradle-script"
	Go           Format = "go" // what go env -w writes
	GH           Format = "gh"
)

const (
	// MaxSize is the size of the largest file that is copied.
	MaxSize = 1 << 20
	// Placeholder takes the place of a secret where a tool would stop without one.
	Placeholder = "agentd-placeholder-not-a-secret"

	maxDepth   = 32
	maxEntries = 50_000
)

var (
	errTooLarge = errors.New("it is larger than 1 MiB")
	errTooDeep  = errors.New("it has too many settings, or nests them too deeply")
	errNotText  = errors.New("it is not text")
)

// syntaxError is the number of a line that cannot be parsed. It never quotes the line, which may hold a secret.
type syntaxError int

func (line syntaxError) Error() string {
	return fmt.Sprintf("its syntax is wrong at line %d", int(line))
}

// Entry is one setting of the original file, decoded. Its value may be a secret.
type Entry struct {
	// Key holds the sections and then the name. An item of a list has its number there.
	Key   []string
	Value string
}

// Options say what a copy is made for.
type Options struct {
	// HasVariable reports whether the sandbox gets a variable. Only then does a secret setting that merely names it,
	// as in _authToken=${NPM_TOKEN}, stay in the copy: yarn stops at one that is missing. It may be nil.
	HasVariable func(name string) bool
	// Rename returns the name that a file named by git's settings has in the copy, or "" to leave the setting out.
	// It may be nil.
	Rename func(Named) string
	// Folder is the original's, as a pattern, if git reads the copy under another name. Conditions can start there.
	Folder string
}

// Copy is a file without its secrets.
type Copy struct {
	Text []byte
	// HadSecret says that the original is not fit to be shown.
	HadSecret bool
	// SecretIn names the first setting that has a secret, or says that a comment has, if that is known.
	SecretIn string
	// Withheld names the settings that were left out only because they are not known to be harmless.
	Withheld []string
	Entries  []Entry
	// Named lists the files and folders that the settings name.
	Named []Named
}

// Strip makes the copy of a file. With an error, which says what is wrong with the file, the copy is a [StandIn].
func Strip(format Format, text []byte, o Options) (Copy, error) {
	made, err := strip(format, text, o)
	if err != nil {
		return Copy{Text: StandIn(format, err), HadSecret: true}, err
	}
	return made, nil
}

func strip(format Format, original []byte, o Options) (Copy, error) {
	if len(original) > MaxSize {
		return Copy{}, errTooLarge
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), original)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return Copy{}, errNotText
	}
	first := &stripper{Options: o, format: format, secrets: map[string]bool{}}
	made, err := first.run(string(text))
	if err != nil || len(first.secrets) == 0 {
		return made, err
	}
	// A secret may also stand under a harmless name, further up.
	second := &stripper{Options: o, format: format, secrets: first.secrets}
	return second.run(string(text))
}

// stripper makes one pass over a file.
type stripper struct {
	Options
	format  Format
	secrets map[string]bool // the values of secret settings
	out     bytes.Buffer
	made    Copy
}

func (s *stripper) run(text string) (_ Copy, err error) {
	switch s.format {
	case Git:
		err = s.git(text)
	case Signers:
		s.signers(text)
	case Certificates:
		s.certificates(text)
	case Verbatim:
		s.out.WriteString(text)
	case Plain:
		err = s.plain(text)
	case Npm:
		s.npm(text)
	case Yarn1:
		err = s.yarn1(text)
	case Yarn, Pnpm, GH:
		err = s.yaml(text)
	case Pip:
		err = s.pip(text)
	case UV, Cargo:
		err = s.toml(text)
	case Maven:
		err = s.maven(text)
	case Go:
		s.goEnv(text)
	case Gradle:
		s.properties(text)
	case GradleScript:
		err = s.script(text)
	default:
		err = fmt.Errorf("this version of agentd does not know the format %q", s.format)
	}
	if err == nil && len(s.made.Entries) > maxEntries {
		err = errTooDeep
	}
	s.made.Text = s.out.Bytes()
	return s.made, err
}

// line adds a line to the copy.
func (s *stripper) line(parts ...string) { s.out.WriteString(strings.Join(parts, "") + "\n") }

// lines splits text at each kind of line ending.
func lines(text string) []string {
	return strings.Split(strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"), "\n")
}

// StandIn is shown in place of a file that cannot be copied, and gives the cause. Where the file may have named a
// private registry, the stand-in names one that does not exist, so that the tool does not ask the public one.
func StandIn(format Format, cause error) []byte {
	const nowhere = "https://agentd-could-not-copy-your-settings.invalid/"
	note := "agentd cannot show this file without its secrets: " + cause.Error() + ". Mend it outside the sandbox.\n"
	comment := "# " + note
	switch format {
	case Npm:
		return []byte(comment + "registry=" + nowhere + "\n")
	case Yarn1, Pnpm:
		return []byte(comment + `registry: "` + nowhere + "\"\n")
	case Yarn:
		return []byte(comment + `npmRegistryServer: "` + nowhere + "\"\n")
	case Pip:
		return []byte(comment + "[global]\nindex-url = " + nowhere + "\n")
	case UV:
		return []byte(comment + `index-url = "` + nowhere + "\"\n")
	case Cargo:
		return []byte(comment + "[source.crates-io]\nreplace-with = \"agentd\"\n" +
			"[source.agentd]\nregistry = \"sparse+" + nowhere + "\"\n")
	case Maven:
		return []byte("<!-- " + strings.ReplaceAll(note, "--", "- -") + "-->\n<settings><mirrors><mirror>" +
			"<id>agentd</id><mirrorOf>*</mirrorOf><url>" + nowhere + "</url></mirror></mirrors></settings>\n")
	case GradleScript:
		return []byte("// " + note + `logger.warn("agentd left out an init script; read it for the cause")` + "\n")
	}
	return []byte(comment)
}
