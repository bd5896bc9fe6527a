// Package patch shows a sandbox's steps to people and to `git apply`. git compares the files, in a scratch repository.
package patch

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/ignore"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/units"
	"github.com/agentd/agentd/internal/workspace/change"
)

// Use is what a patch is made for.
type Use int

// The uses.
const (
	// ToRead leaves out what a person would not read, and ToCount has only the numbers of lines.
	ToRead Use = iota
	ToCount
	// ToApply has all that a patch can hold, within bounds.
	ToApply
)

// Patch is what a sandbox changed.
type Patch struct {
	Files []*File
	Refs  []Ref
	// Notes are sentences on what the text leaves out. Incomplete says that a file's change is among that.
	Notes      []string
	Incomplete bool
	// text is as git prints it.
	text string
}

// File is the change of one path in the project. It is also a line of `diff --json`.
type File struct {
	// Path is from the workspace. A byte that is not UTF-8 is written as \xNN.
	Path string `json:"path"`
	// Change is added, modified or deleted.
	Change  string `json:"change"`
	Type    string `json:"type"`
	Mode    string `json:"mode,omitempty"`
	OldMode string `json:"old_mode,omitempty"`
	Size    int64  `json:"size"`
	OldSize int64  `json:"old_size"`
	// Added and Removed count lines, unless Summary says why those were not compared.
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Summary string `json:"summary,omitempty"`
	// Outside says that it was changed outside too, while the sandbox ran.
	Outside bool `json:"outside,omitempty"`

	step *change.Step
	// ignored is the folder that it is summed up in, if any.
	ignored string
}

// Make reads the content of the steps.
func Make(r *change.Record, list *change.List, use Use, progress change.Progress) (*Patch, error) {
	p := &Patch{Files: filesOf(r, list)}
	p.noteRecord(r, list)
	p.readRefs(r, list)
	if r.Kind == api.Draft {
		p.sumUpIgnored(r)
	}
	if err := p.compare(r, use, progress); err != nil {
		return nil, err
	}
	for _, f := range p.Files {
		if f.Summary != "" && f.ignored == "" && use != ToCount {
			p.note("%s: %s", f.Path, f.describe())
		}
		if f.Outside {
			p.note("%s: was changed outside too, while the sandbox ran", f.Path)
		}
	}
	return p, nil
}

func (p *Patch) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// filesOf leaves out a folder that has come or gone with its files, and what has only been touched.
func filesOf(r *change.Record, list *change.List) (files []*File) {
	for _, s := range list.Steps {
		if !s.IsSandboxes() || s.OnlyTouches() || r.InGit(s.Path) {
			continue
		}
		onlyFolder := s.Before.Kind == change.Folder && !s.After.Exists() ||
			s.After.Kind == change.Folder && !s.Before.Exists()
		if !onlyFolder || len(list.From(s.Path+"/")) == 0 {
			files = append(files, fileOf(r, s))
		}
	}
	return files
}

func fileOf(r *change.Record, s *change.Step) *File {
	mode := func(e change.Entry) string {
		if !e.Exists() {
			return ""
		}
		return fmt.Sprintf("%04o", e.Mode)
	}
	f := &File{
		Path: text.UTF8(r.Shown(s.Path)), Change: "modified", Type: s.After.Kind.String(), step: s,
		Mode: mode(s.After), OldMode: mode(s.Before), Size: s.After.Size, OldSize: s.Before.Size,
		Outside: s.By == change.Both && s.After.Kind != change.Folder && s.Before.Kind != change.Folder,
	}
	switch {
	case !s.Before.Exists():
		f.Change = "added"
	case !s.After.Exists():
		f.Change, f.Type = "deleted", s.Before.Kind.String()
	}
	return f
}

// describe is for a file that has a summary.
func (f *File) describe() string {
	words := []string{f.Change, f.Summary}
	switch {
	case f.Summary == onlyMode:
		return fmt.Sprintf("mode %s, was %s", f.Mode, f.OldMode)
	case f.Type != change.File.String():
	case f.Change == "modified":
		words = append(words, units.FormatBytes(f.OldSize)+" to "+units.FormatBytes(f.Size))
	default:
		words = append(words, units.FormatBytes(max(f.Size, f.OldSize)))
	}
	return strings.Join(words, ", ")
}

func (p *Patch) noteRecord(r *change.Record, list *change.List) {
	undone, unknown := false, 0
	for _, s := range list.Steps {
		undone = undone || s.Undone
		if s.By == change.Unknown && !s.Beside && !s.OnlyTouches() && !r.InGit(s.Path) {
			unknown++
		}
	}
	if undone {
		p.note("This has been undone, in whole or in part.")
	}
	if unknown > 0 {
		p.note("It is not known whether the sandbox made %d of these changes.", unknown)
	}
	for _, folder := range list.Stirred {
		what := "changed"
		if slices.Contains(list.Lost, folder) {
			what = "removed"
		}
		p.note("%s/: %s, but it is ignored, so the checkpoint leaves it out", r.Shown(folder), what)
	}
	for _, name := range r.ShownList(list.MovedIn) {
		p.note("%s: moved here from where the checkpoint has no copy, so undo leaves it", name)
	}
	for _, folder := range list.TooDeep {
		p.note("%s/: left out, since it lies too deep", text.Clip(r.Shown(folder), 200))
	}
}

// sumUpIgnored gives one line to an ignored folder with many changes. It goes by the real workspace's patterns.
func (p *Patch) sumUpIgnored(r *change.Record) {
	const few = 20
	rules, outermost := map[string]*ignore.Rules{}, map[string]string{}
	var ignoredAbove func(folder string) string
	ignoredAbove = func(folder string) string {
		found, known := outermost[folder]
		if known || len(folder) <= len(r.Workspace) {
			return found
		}
		found = ignoredAbove(path.Dir(folder))
		if found == "" && r.IgnoredAt(path.Dir(folder), rules).Ignores(folder) {
			found = folder
		}
		outermost[folder] = found
		return found
	}
	var folders []string
	within := map[string][]*File{}
	for _, f := range p.Files {
		folder := ignoredAbove(path.Dir(f.step.Path))
		if folder != "" && within[folder] == nil {
			folders = append(folders, folder)
		}
		within[folder] = append(within[folder], f)
	}
	for _, folder := range folders {
		if len(within[folder]) <= few {
			continue
		}
		var size int64
		for _, f := range within[folder] {
			f.ignored, f.Summary = folder, "in an ignored folder"
			size += f.Size
		}
		p.note("%s/: %d files changed in this ignored folder, %s", r.Shown(folder), len(within[folder]),
			units.FormatBytes(size))
		p.Incomplete = true
	}
}

// Summary says in a few words what has changed, or returns "". It reads no content.
func Summary(r *change.Record, list *change.List) string {
	counts := map[string]uint64{}
	for _, f := range filesOf(r, list) {
		counts[f.Change]++
	}
	var parts []string
	for _, kind := range []string{"added", "modified", "deleted"} {
		switch {
		case counts[kind] == 0:
		case len(parts) == 0:
			parts = append(parts, text.Count(counts[kind], "file", "files")+" "+kind)
		default:
			parts = append(parts, fmt.Sprint(counts[kind], " ", kind))
		}
	}
	if git := gitSummary(r, list); git != "" {
		parts = append(parts, git)
	}
	if len(list.Lost) > 0 {
		parts = append(parts, "ignored and not kept, "+strings.Join(r.ShownList(list.Lost), ", ")+" removed")
	}
	return strings.Join(parts, ", ")
}
