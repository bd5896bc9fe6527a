package policy

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/settings"
)

// Where no view puts a copy in its place, a file of settings is refused if it holds a secret, or would after a login.
// If a variable can lead its tool to another file, that is a snapshot without the secret.

// Snapshot is a file that the daemon must write before the sandbox starts.
type Snapshot struct {
	Path string
	Text []byte
	// Of lists the resolved files that it stands for.
	Of []string
}

// original is a file of settings as it is at the start.
type original struct {
	settings.File
	paths []string
	text  []byte
	made  settings.Copy
	fault error

	refused bool
	// replaced says that its tool reads a snapshot.
	replaced bool
	// visited is for git's settings that name it, and renamed is what their snapshots call it.
	visited bool
	renamed string
}

func (o *original) target() string { return o.paths[len(o.paths)-1] }

func (s *settingsBinder) originalAt(name string) *original {
	target := s.links.Resolve(name)
	if i := slices.IndexFunc(s.originals, func(o *original) bool { return o.target() == target }); i >= 0 {
		return s.originals[i]
	}
	return nil
}

func (s *settingsBinder) takeSnapshots() {
	refused := func(o *original) bool { return o.refused }
	if s.site.View != ViewShared || !slices.ContainsFunc(s.originals, refused) || !isFolder(s.site.Copies) {
		return
	}
	isSet := func(variable string) bool {
		_, set := s.bound.SetEnv[variable]
		return set
	}
	for _, redirect := range settings.Redirects(s.site.Home, s.site.Env) {
		var files []*original
		for _, name := range redirect.Files {
			if o := s.originalAt(name); o != nil {
				files = append(files, o)
			}
		}
		joinable := len(files) == 1 || redirect.Format == settings.Git // pip stops at a section that comes twice
		if !joinable || slices.ContainsFunc(redirect.Variables, isSet) {
			continue
		}
		if name := s.snapshot(redirect.Format, files...); name != "" {
			for _, variable := range redirect.Variables {
				s.bound.setVariable(variable, name)
			}
		}
	}
	if len(s.bound.Snapshots) > 0 {
		s.addRules(FilesRead, s.site.Copies)
	}
}

// snapshot joins files, and returns the name of the result. That is empty if the tool can read them as they are,
// with all that they name.
func (s *settingsBinder) snapshot(format settings.Format, files ...*original) string {
	var made Snapshot
	needed := false
	for _, o := range files {
		options := settings.Options{HasVariable: s.bound.KeepsVariable, Folder: glob.Escape(path.Dir(o.target()))}
		options.Rename = func(named settings.Named) string {
			file, ok := named.File(s.site.Home, o.Path)
			if !ok {
				return named.Name
			}
			renamed := s.snapshotOfNamed(file)
			if renamed == "" {
				return file.Path
			}
			needed = true
			return renamed
		}
		stripped, _ := settings.Strip(format, o.text, options) // o has the fault
		made.Text, made.Of = append(made.Text, stripped.Text...), append(made.Of, o.target())
		needed = needed || o.refused
	}
	if !needed {
		return ""
	}
	for _, o := range files {
		o.replaced = true
		s.warnOfWithheld(o)
	}
	made.Path = path.Join(s.site.Copies, strconv.Itoa(len(s.bound.Snapshots))+"-"+string(format))
	s.bound.Snapshots = append(s.bound.Snapshots, made)
	return made.Path
}

func (s *settingsBinder) snapshotOfNamed(file settings.File) string {
	o := s.originalAt(file.Path)
	if o == nil {
		return ""
	}
	if !o.visited {
		o.visited = true
		o.renamed = s.snapshot(o.Format, o)
	}
	return o.renamed
}

func (r *Rules) setVariable(name, value string) {
	if r.SetEnv == nil {
		r.SetEnv = map[string]string{}
	}
	r.SetEnv[name] = value
}

// withoutFile says what a tool does that is refused its settings.
func withoutFile(format settings.Format) string {
	switch format {
	case settings.Git:
		return "git stops"
	case settings.Npm, settings.Pnpm, settings.Pip, settings.Go:
		return "its tool asks the public registry in place of any that it names"
	}
	return "its tool stops or does without it"
}

// refuseSecrets has the start and each refusal say what, why and the fix.
func (s *settingsBinder) refuseSecrets() {
	var refusals []Rule
	for _, o := range s.originals {
		if !o.refused {
			continue
		}
		mayBeMissed := o.made.HadSecret || s.buildsWith(o.Format)
		if mayBeMissed && !o.replaced || o.fault != nil {
			s.warn(o.File, "%s", s.whyRefused(o))
		}
		refusals = append(refusals, s.refusalsOf(o)...)
	}
	s.putFirst(refusals)
}

func (s *settingsBinder) refusalsOf(o *original) (refusals []Rule) {
	for _, name := range o.paths {
		rule := s.entry
		rule.Kind, rule.Pattern = FilesDeny, glob.Escape(name)
		rule.Reason = "This file " + s.whyRefused(o) + "."
		rule.Name = rule.nameIn(s.rules.Sources[rule.Source].Name)
		refusals = append(refusals, rule)
	}
	return refusals
}

func (s *settingsBinder) whyRefused(o *original) string {
	cause, fixes := "it seems to hold a secret", []string{"move the secret out and start again"}
	switch {
	case o.fault != nil:
		cause, fixes = o.fault.Error(), []string{"mend the file and start again"}
	case s.awaitsLogin(o):
		cause = "a login saves its token there"
		fixes = []string{"let it in, with any token, by naming it in files.read and files.except"}
		if o.Format == settings.Npm {
			fixes = slices.Insert(fixes, 0, "name the registry in the project's own settings")
		}
	case o.made.SecretIn != "":
		cause += " in " + text.Line(o.made.SecretIn)
	}
	effect := withoutFile(o.Format)
	if o.replaced {
		effect = "only tools that heed the variable for it find a copy"
	}
	lack, other := "the sandbox has no view of its own", "use run with view: own"
	if s.site.View == ViewOwn {
		lack, other = "it lies in the workspace", "name the file in files.except"
	}
	remedy := strings.Join(append(fixes, other), ", or ")
	return fmt.Sprintf("is not readable, so %s: %s, and %s; %s", effect, cause, lack, remedy)
}

// putFirst lets rules explain a refusal in place of a profile's quiet rule for the same file.
func (s *settingsBinder) putFirst(rules []Rule) {
	if len(rules) > 0 {
		s.bound.List = slices.Concat(rules, s.bound.List)
	}
}
