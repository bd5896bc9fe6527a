package settings

import (
	"path"
	"slices"
	"strings"

	"github.com/go-git/gcfg/v2/scanner"
	"github.com/go-git/gcfg/v2/token"
	"golang.org/x/text/encoding/charmap"

	"github.com/agentd/agentd/internal/text"
)

// GitSetting is one line of git's settings.
type GitSetting struct {
	// Section and Name are in lower case. An old header such as [color.diff] is all section.
	Section, Name string
	// Subsection is as it was written, with its quotes.
	Subsection string
	Value      string
	// written is the name and the value as they stand in the file.
	written string
}

// IsBare reports whether the setting has no "=", which git takes for true and not for empty.
func (s GitSetting) IsBare() bool { return !strings.Contains(s.written, "=") }

var (
	// gitPadding is what git skips at the start of a value.
	gitPadding  = text.LazyRegexp(`^(""|\\\n|[ \t\r])*`)
	gitUnquoter = strings.NewReplacer(`"`, "", "\\\n", "", `\\`, `\`, `\"`, `"`, `\n`, "\n", `\t`, "\t", `\b`, "\b")
	gitQuoter   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
)

// ParseGit reads git's settings, and returns their comments too. It uses gcfg's scanner alone. Its parser refuses
// forms that git takes, such as a setting on a header's line, and imports encoding/gob, which would slow the start
// of every program that links this package.
func ParseGit(text string) (list []GitSetting, comments []string, _ error) {
	if len(text) > MaxSize {
		return nil, nil, errTooLarge
	}
	// git takes any encoding and the scanner only UTF-8, so each byte passes as one character.
	source, _ := charmap.ISO8859_1.NewDecoder().Bytes([]byte(strings.TrimPrefix(text, "\ufeff")))
	var in scanner.Scanner
	file, err := token.NewFileSet().AddFile("", 1, len(source))
	if err != nil || in.Init(file, source, nil, scanner.ScanComments) != nil {
		return nil, nil, errNotText
	}
	if before, _, found := strings.Cut(text, "\x00"); found {
		return nil, nil, syntaxError(1 + strings.Count(before, "\n"))
	}
	var header GitSetting
	var section strings.Builder
	inHeader, line := false, syntaxError(1)
	toBytes := charmap.ISO8859_1.NewEncoder()
	for previous := token.EOL; previous != token.EOF; {
		in.ErrorCount = 0
		_, next, literal, err := in.Scan()
		literal, _ = toBytes.String(literal) // it came from that encoding
		switch {
		case err != nil, inHeader && (next == token.EOL || next == token.EOF || next == token.ASSIGN):
			return nil, nil, line
		case next == token.COMMENT:
			comments = append(comments, literal)
		case next == token.LBRACK:
			section.Reset()
			header, inHeader = GitSetting{}, true
		case inHeader && next == token.RBRACK:
			header.Section, inHeader = strings.ToLower(section.String()), false
		case inHeader && next == token.STRING: // git takes any escape here
			header.Subsection = literal
		case inHeader:
			section.WriteString(literal) // a digit at its start is a token of its own
		case in.ErrorCount > 0, next == token.RBRACK, next == token.STRING && previous != token.ASSIGN,
			next == token.ASSIGN && previous != token.IDENT, next == token.IDENT && previous == token.IDENT:
			return nil, nil, line
		case next == token.IDENT:
			setting := header
			setting.Name, setting.written = strings.ToLower(literal), literal
			list = append(list, setting)
		case next == token.STRING:
			setting := &list[len(list)-1]
			setting.Value = gitUnquoter.Replace(gitPadding().ReplaceAllString(literal, ""))
			setting.written += " = " + literal
			line += syntaxError(strings.Count(literal, "\n"))
		case next == token.EOL:
			line++
		}
		previous = next
	}
	return list, comments, nil
}

// Named is a file or a folder that settings name.
type Named struct {
	// Name is as it was written.
	Name   string
	Format Format // none for a folder
}

// gitNames are the settings that name something for git to read. No key or store of credentials is among them.
var gitNames = map[string]Format{
	"include.path": Git, "includeif.path": Git,
	"core.excludesfile": Plain, "core.attributesfile": Plain, "commit.template": Plain, "mailmap.file": Plain,
	"diff.orderfile": Plain, "blame.ignorerevsfile": Plain, "format.signaturefile": Plain, "fsck.skiplist": Plain,
	"http.sslcainfo": Certificates, "gpg.allowedsignersfile": Signers, "gpg.revocationfile": Signers,
	"core.hookspath": "", "init.templatedir": "",
}

// File returns what is meant in the settings file called from. It reports false for a name that is relative to
// the repository, or that git expands in a way of its own.
func (n Named) File(home, from string) (File, bool) {
	name := n.Name
	switch {
	case strings.HasPrefix(name, "~/"):
		name = home + name[1:]
	case path.IsAbs(name):
	case n.Format != Git, strings.HasPrefix(name, "~"), strings.HasPrefix(name, "%(prefix)"):
		return File{}, false
	default:
		name = path.Dir(from) + "/" + name
	}
	return File{Path: name, Format: n.Format, Folder: n.Format == ""}, true
}

func (s *stripper) git(text string) error {
	list, comments, err := ParseGit(text)
	for _, comment := range comments {
		if !strings.Contains(strings.ToLower(comment), "signingkey") { // which only names a key
			s.comment(comment)
		}
	}
	lastHeader := ""
	for _, setting := range list {
		subsection := cleanAddresses(setting.Subsection)
		if subsection != setting.Subsection {
			subsection = strings.TrimSuffix(subsection, `"`) + `"`
		}
		if addressHoldsSecret(setting.Subsection) {
			s.foundSecret("the address of a [" + setting.Section + "]")
		}
		condition, rest, relative := strings.Cut(subsection, ":./")
		if relative && s.Folder != "" && setting.Section == "includeif" {
			subsection = condition + ":" + gitQuoter.Replace(s.Folder) + "/" + rest
		}
		value, keep := s.gitValue(setting, strings.Trim(subsection, `"`))
		if !keep {
			continue
		}
		header := "[" + strings.TrimSpace(setting.Section+" "+subsection) + "]"
		if header != lastHeader && header != "[]" {
			s.line(header)
		}
		lastHeader = header
		if value == setting.Value && !strings.HasSuffix(setting.written, "\n") {
			s.line("\t", setting.written)
		} else {
			s.line("\t", setting.Name, ` = "`, gitQuoter.Replace(value), `"`)
		}
	}
	return err
}

func (s *stripper) gitValue(setting GitSetting, subsection string) (string, bool) {
	section, _, _ := strings.Cut(setting.Section, ".")
	full, name := section+"."+setting.Name, setting.Name
	switch {
	case section == "alias", section == "pretty", full == "user.signingkey":
		name = "" // the user chose the first two; the last only names a key
	case full == "credential.helper" && printsLiteral(setting.Value):
		name = "credential helper"
	}
	judge := s.setting
	if !slices.Contains(gitSections, section) {
		judge = s.property
		name, _, _ = strings.Cut(setting.written, " ") // its case parts its words
	}
	value, keep := judge([]string{setting.Section, subsection, setting.Name}, name, setting.Value)
	format, names := gitNames[full]
	if !keep || !names || value == "" {
		return value, keep
	}
	named := Named{value, format}
	s.made.Named = append(s.made.Named, named)
	if s.Rename != nil {
		value = s.Rename(named)
	}
	return value, value != ""
}

// printsLiteral reports whether a credential helper is a script that may have the password in it.
func printsLiteral(helper string) bool {
	if !strings.HasPrefix(helper, "!") {
		return false
	}
	rest := noLiteral().ReplaceAllString(helper, ";")
	return strings.ContainsAny(strings.NewReplacer("username=", "", " = get", "").Replace(rest), "=|<") ||
		strings.Contains(helper, "$(echo")
}
