package policy

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/internal/text/settings"
)

// MaxSettings bounds the files of settings of one sandbox, since they can name each other without end.
const MaxSettings = 128

// Setting is a file that the view shows as a copy without its secrets. It need not exist.
type Setting struct {
	// Name is where its tool looks for it.
	Name string `json:"name"`
	// Paths has each symlink that leads to the file, and then the file. Their folders are resolved.
	Paths  []string        `json:"paths"`
	Format settings.Format `json:"format"`
	// Copy is where the view keeps the file that it mounts at those paths.
	Copy string `json:"copy"`
	// Append is added to the copy.
	Append string `json:"append,omitempty"`
}

// Target returns the file itself.
func (s Setting) Target() string { return s.Paths[len(s.Paths)-1] }

const settingReason = "These settings also apply outside the sandbox."

// settingsBinder turns the entry $SETTINGS into rules, once all others are bound.
type settingsBinder struct {
	*binder
	entry    Rule
	bound    *Rules
	others   []Rule
	writable func(dir string) bool

	// starts has what each of others starts with before any wildcard, or "" if it is for no path.
	starts   []string
	seen     map[string]bool
	warnings []*Error
	// targets are the files that the settings' names lead to.
	targets []string
	// originals are the files that have been read, and that no rule of a person's denies.
	originals []*original
}

func (b *binder) bindSettings(bound *Rules, writable func(dir string) bool) []*Error {
	i := slices.IndexFunc(b.rules.List, func(r Rule) bool { return r.Kind == FilesRead && r.Pattern == placeSettings })
	if i < 0 || !path.IsAbs(b.site.Home) {
		return nil
	}
	s := settingsBinder{binder: b, entry: b.rules.List[i], bound: bound, others: bound.List, writable: writable}
	s.seen = map[string]bool{}
	if b.inForce != nil && b.site.View != "" {
		s.carryOver()
		return nil
	}
	s.starts = make([]string, len(s.others))
	for i, rule := range s.others {
		if _, ok := pathKinds[rule.Kind]; ok && path.IsAbs(rule.Pattern) {
			s.starts[i] = rule.Pattern[:strings.IndexAny(rule.Pattern+"*", `*?[\`)]
		}
	}
	if b.site.View == ViewOwn && b.site.Copies != "" {
		s.addRules(FilesRead, b.site.Copies) // a file that is named only later is found there
	}
	for _, file := range settings.Files(b.site.Home, b.site.Env) {
		if !file.Folder {
			s.addFile(file, false)
			continue
		}
		for _, name := range glob.Matches(glob.Escape(file.Path) + "/*.gradle*") {
			s.addFile(settings.File{Path: name, Format: file.Format}, false)
		}
	}
	s.takeSnapshots()
	s.refuseSecrets()
	s.noteUnwatched()
	return s.warnings
}

// numberSettings gives each setting its copy in a folder.
func (r *Rules) numberSettings(folder string) {
	for i := range r.Settings {
		r.Settings[i].Copy = path.Join(folder, strconv.Itoa(i))
	}
}

// carryOver keeps what was found at the start, since the sandbox may have changed the file system.
func (s *settingsBinder) carryOver() {
	var refusals []Rule
	for _, rule := range s.inForce.List {
		if rule.Entry != placeSettings {
			continue
		}
		if s.inForce.fixed(rule) {
			rule.Source = len(s.rules.Sources) - 1
		} else {
			rule.Source = s.entry.Source
		}
		if rule.Kind == FilesDeny {
			refusals = append(refusals, rule)
		} else {
			s.bound.List = append(s.bound.List, rule)
		}
	}
	s.putFirst(refusals)
}

// follow returns the paths of a [Setting], or nil if the sandbox could steer one of its links.
func (s *settingsBinder) follow(name string) (paths []string) {
	steps := s.links.Follow(glob.Escape(name))
	for i, step := range steps {
		spelling, _ := glob.Literal(step.Pattern)
		steerable := s.distrust(s.entry, step.Link, s.writable) != "" && !s.standingOf(step.Link).protected
		if steerable || !utf8.ValidString(spelling) {
			return nil
		}
		if i == len(steps)-1 || spelling != "" && s.links.Resolve(path.Dir(spelling)) == path.Dir(spelling) {
			paths = append(paths, spelling)
		}
	}
	return paths
}

// standing is what the other rules say of one file.
type standing struct {
	// denial is a profile's, and not lifted.
	denial *Rule
	// barred says that the user, the baseline or agentd itself denies it.
	barred bool
	// opened says that an allowance covers it, and chosen that this was meant for the real file.
	opened, chosen bool
	protected      bool
}

func (s *settingsBinder) standingOf(name string) (st standing) {
	var matched []Rule
	pattern := glob.Escape(name)
	for i, start := range s.starts {
		if start != "" && strings.HasPrefix(name, start) && glob.Covers(s.others[i].Pattern, name) {
			matched = append(matched, s.others[i])
		}
	}
	excepted := false
	for i, rule := range matched {
		source := s.rules.Sources[rule.Source]
		lifted := slices.ContainsFunc(matched, func(other Rule) bool {
			return other.Kind == FilesExcept && s.rules.governs(other.Source, rule.Source)
		})
		switch {
		case rule.Kind == FilesExcept:
			excepted = excepted || !source.Builtin
		case rule.Kind.opens():
			st.opened = true
			// A profile's rule for the file alone would not outlast a save, and one for a folder was meant so.
			st.chosen = st.chosen || rule.Kind == FilesWrite || s.isOwn(rule) == (rule.Pattern == pattern) ||
				glob.Within(name, s.site.Workspace)
		case lifted:
		case rule.Kind == FilesProtect:
			st.protected = true
		case rule.Kind == FilesDeny && source.isProfile():
			st.denial, st.protected = &matched[i], true
		case rule.Kind == FilesDeny:
			st.barred, st.protected = true, true
		}
	}
	st.chosen = st.denial == nil && (st.chosen || st.opened && excepted)
	return st
}

// addFile adds a tool's own file, or one that is named in another.
func (s *settingsBinder) addFile(file settings.File, named bool) {
	paths := s.follow(file.Path)
	if len(paths) == 0 || isDeviceName(paths[len(paths)-1]) || s.seen[paths[0]] {
		return
	}
	target := paths[len(paths)-1]
	s.seen[paths[0]] = true
	if len(s.seen) > MaxSettings {
		s.warn(file, "is not shown, since your settings name more than %d files; name fewer", MaxSettings)
		return
	}
	s.targets = append(s.targets, target)
	st := s.standingOf(target)
	if st.barred || st.denial != nil && !s.mayLift(*st.denial, file, paths, named) {
		return
	}
	if s.site.View == "" {
		s.addAsBefore(file, paths, named)
		return
	}
	content, err := settings.Read(target)
	if errors.Is(err, settings.ErrNotRegular) {
		return
	}
	o := &original{File: file, paths: paths, text: content}
	if err == nil {
		o.made, o.fault = settings.Strip(file.Format, content, settings.Options{})
		s.originals = append(s.originals, o)
	}
	// A copy in a project's folder would look like a change, and be committed.
	inProject := glob.Within(target, s.site.Workspace) && !s.holdsHome(s.site.Workspace)
	awaitsLogin := s.awaitsLogin(o)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case st.chosen:
	case s.site.View == ViewOwn && !inProject:
		s.bound.Settings = append(s.bound.Settings, Setting{Name: file.Path, Paths: paths, Format: file.Format})
		s.addRules(FilesSetting, paths...)
		s.warnOfWithheld(o)
		if st.denial != nil { // which the copy lifts, but only for reading
			s.addRules(FilesProtect, paths...)
		}
	case missing && awaitsLogin && st.denial == nil:
		s.putFirst(s.refusalsOf(o))
	case missing:
		s.addAsBefore(file, paths, named)
		if st.denial == nil {
			s.watch(o)
		}
	case o.made.HadSecret, awaitsLogin:
		o.refused = true
	case err == nil:
		s.addReal(paths, st)
		s.watch(o)
	default: // its mode may change
		s.watch(o)
	}
	if len(o.made.Named) > 0 && (st.protected || !s.writable(target)) {
		s.addNamed(file, o.made.Named)
	}
}

// awaitsLogin reports whether a file is refused even with no secret: no engine can take it back once it is open.
func (s *settingsBinder) awaitsLogin(o *original) bool {
	return s.site.View == ViewShared && o.TakesLogins()
}

// projectFiles show that a workspace is built with the tool of a format.
var projectFiles = map[settings.Format]string{
	settings.Gradle: "*.gradle*", settings.Maven: "pom.xml", settings.Cargo: "Cargo.toml",
	settings.Npm: "package.json", settings.Yarn: "yarn.lock",
}

func (s *settingsBinder) buildsWith(format settings.Format) bool {
	return projectFiles[format] != "" && s.workspaceHas(projectFiles[format])
}

// warnOfWithheld names the settings that a build here may miss.
func (s *settingsBinder) warnOfWithheld(o *original) {
	const most = 8
	names := o.made.Withheld
	if len(names) == 0 || !s.buildsWith(o.Format) {
		return
	}
	if len(names) > most {
		names = append(names[:most:most], "more")
	}
	s.warn(o.File, "is shown without the values of %s, which could be passwords; "+
		"if the build needs one, set it in the project or on the command line",
		text.Line(secret.Mask(strings.Join(names, ", "))))
}

// mayLift reports whether a profile's denial is about the secrets in this very file, and so need not hold for its copy.
// It is not if a link or a setting leads to a key, or to a store of credentials.
func (s *settingsBinder) mayLift(denial Rule, file settings.File, paths []string, named bool) bool {
	if !named {
		first := s.standingOf(paths[0]).denial
		return first != nil && first.Name == denial.Name
	}
	strict := file.Format == settings.Git || file.Format == settings.Signers || file.Format == settings.Certificates
	return strict && denial.Pattern != glob.Escape(paths[len(paths)-1])
}

func (s *settingsBinder) addNamed(from settings.File, list []settings.Named) {
	for _, named := range list {
		file, ok := named.File(s.site.Home, from.Path)
		switch {
		case !ok || len(s.seen) > MaxSettings:
		case file.Folder:
			s.addFolder(file)
		default:
			s.addFile(file, true)
		}
	}
}

// addFolder allows git's hooks or templates. Those are programs, so they are the real ones.
func (s *settingsBinder) addFolder(folder settings.File) {
	paths := s.follow(folder.Path)
	if len(paths) == 0 {
		return
	}
	target := paths[len(paths)-1]
	switch st := s.standingOf(target); {
	case !isFolder(target) || st.opened || st.barred:
	case s.landmarks.uncoveredBy(target) || isDeviceName(target):
		s.warn(folder, "is named by git's settings but not shown, since it holds more than git's own files; "+
			"give those a folder of their own")
	default:
		s.addRules(FilesRead, target)
	}
}

// addAsBefore allows the real files of git, cargo and Go, unseen, as releases without views did.
func (s *settingsBinder) addAsBefore(file settings.File, paths []string, named bool) {
	ofGit := file.Format == settings.Git || file.Format == settings.Plain
	ofCompiler := file.Format == settings.Cargo || file.Format == settings.Go
	if !named && (ofGit || ofCompiler && s.site.View == "") {
		s.addRules(FilesRead, paths...)
	}
}

// addReal allows a file that holds no secret, where there can be no copy in its place.
func (s *settingsBinder) addReal(paths []string, st standing) {
	s.addRules(FilesRead, paths...)
	if st.denial == nil {
		return
	}
	s.addRules(FilesExcept, paths...)
	for _, name := range paths { // the exception has lifted that too
		rule := s.rules.ownRule(FilesProtect, name, settingReason)
		rule.Entry = placeSettings
		s.bound.List = append(s.bound.List, rule)
	}
}

func (s *settingsBinder) addRules(kind Kind, names ...string) {
	var rules []Rule
	for _, name := range names {
		rule := s.entry
		rule.Kind, rule.Pattern = kind, glob.Escape(name)
		if kind == FilesProtect {
			rule.Name, rule.Reason = rule.nameIn(s.rules.Sources[rule.Source].Name), settingReason
		}
		rules = append(rules, rule)
	}
	if kind == FilesRead {
		rules = s.markReal(rules, folderCovers(s.others))
	}
	s.bound.List = append(s.bound.List, rules...)
}

func (s *settingsBinder) warn(file settings.File, format string, args ...any) {
	s.warnings = append(s.warnings, errorf(file.Path, 0, "this "+format, args...))
}

// liftsForCopy reports whether e is a setting's copy, and c a profile's denial, which is for the real file alone.
func (r *Rules) liftsForCopy(e, c pathClass) bool {
	return e.kind == FilesSetting && c.kind == FilesDeny && !c.anchor && r.Sources[c.source].isProfile()
}

// CopySource returns the file that a name leads to now, in a running sandbox. It reports false if a rule denies that
// file, or if the sandbox could have made a link on the way. Call it with the user's rights, outside the view.
func (p *Policy) CopySource(name string) (source string, ok bool) {
	steps := glob.Links{}.Follow(glob.Escape(name))
	for _, step := range steps {
		if step.Link != "" && !p.Covered(step.Link) && p.File(Write, step.Link).Allowed {
			return "", false
		}
	}
	source, _ = glob.Literal(steps[len(steps)-1].Pattern)
	d := p.File(Read, source)
	return source, !isDeviceName(source) && (d.Allowed || d.Unlisted())
}

// KeepsVariable reports whether the rules let a variable of this name into the sandbox, or set it.
func (r *Rules) KeepsVariable(name string) bool {
	_, set := r.SetEnv[name]
	return set || !r.drops(name, "", false)
}
