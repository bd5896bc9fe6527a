package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/settings"
)

// Without a view, a file of settings that has no secret at the start is readable as it is. So it is judged again at
// each save, and refused for as long as it has one.

// LateSecret is a file of settings that must not be read now.
type LateSecret struct {
	// Path is resolved.
	Path string
	// Why completes a sentence that begins with the file's name.
	Why string
	// Unchecked says that the file could not be judged, and only counts as having a secret.
	Unchecked bool
}

// watch is for a file that the sandbox will read as it is, or may once it exists.
func (s *settingsBinder) watch(o *original) {
	if s.site.View == ViewShared && !s.rules.AuditOnly {
		s.bound.Watched = append(s.bound.Watched, Setting{Name: o.Path, Paths: o.paths, Format: o.Format})
	}
}

// noteUnwatched lists the files that the start has allowed or refused whatever they hold.
func (s *settingsBinder) noteUnwatched() {
	if len(s.bound.Watched) > 0 {
		s.bound.Unwatched = slices.DeleteFunc(s.targets, s.bound.watches)
	}
}

// watches reports whether a watched setting led to this file at the start.
func (r *Rules) watches(name string) bool {
	return slices.ContainsFunc(r.Watched, func(setting Setting) bool { return setting.Target() == name })
}

// FindSecrets judges the watched files, where their names lead now, and the files that they name now. It gives watch
// the resolved paths that a verdict rests on, before it reads them. Call it with the user's rights.
func (p *Policy) FindSecrets(home string, watch func(paths ...string) error) (secrets []LateSecret) {
	var files []settings.File
	for _, setting := range p.Watched {
		files = append(files, settings.File{Path: setting.Name, Format: setting.Format})
		// That stays allowed if the name is linked anew.
		files = append(files, settings.File{Path: setting.Target(), Format: setting.Format})
	}
	most := len(files) + MaxSettings
	judged := map[string]bool{}
	for i := 0; i < min(len(files), most); i++ {
		file := files[i]
		if judged[file.Path] {
			continue
		}
		way, err := watchWayTo(file.Path, watch)
		target := way[len(way)-1]
		if judged[target] || !p.watches(target) && p.leavesAlone(way) {
			continue
		}
		judged[target] = true
		var made settings.Copy
		if err == nil {
			made, err = stripFile(target, file.Format)
		}
		if err != nil || made.HadSecret {
			secrets = append(secrets, lateSecret(target, file.Format, made, err))
		}
		for _, named := range made.Named {
			if next, ok := named.File(home, file.Path); ok && !next.Folder {
				files = append(files, next)
			}
		}
	}
	return secrets
}

// watchWayTo watches each link on the way to a file, and then the file. It returns their paths.
func watchWayTo(name string, watch func(paths ...string) error) (way []string, err error) {
	way = wayTo(name)
	err = watch(way...)
	if now := wayTo(name); err == nil && !slices.Equal(now, way) { // a link has changed before its watch stood
		way = now
		err = watch(way...)
	}
	return way, err
}

func wayTo(name string) (way []string) {
	steps := glob.Links{}.Follow(glob.Escape(name))
	for _, step := range steps {
		if step.Link != "" {
			way = append(way, step.Link)
		}
	}
	target, _ := glob.Literal(steps[len(steps)-1].Pattern)
	return append(way, target)
}

// leavesAlone is for the way to a file that no watched setting led to at the start.
func (p *Policy) leavesAlone(way []string) bool {
	name := way[len(way)-1]
	// What the sandbox can write or steer is its own, and must not make the daemon read other files for it.
	steers := slices.ContainsFunc(way, func(step string) bool { return p.File(Write, step).Allowed })
	if name == "" || isDeviceName(name) || steers || slices.Contains(p.Unwatched, name) {
		return true
	}
	if read := p.File(Read, name); !read.Allowed { // such as a key
		return !read.Unlisted() && read.Rule.Guards != lateSecretGuard
	}
	return slices.ContainsFunc(p.List, func(rule Rule) bool {
		return rule.Kind == FilesRead && rule.Pattern == glob.Escape(name) && !p.Sources[rule.Source].Builtin
	})
}

// stripFile takes a file for empty that the sandbox could not read either.
func stripFile(name string, format settings.Format) (settings.Copy, error) {
	content, err := settings.Read(name)
	unreadable := []error{fs.ErrNotExist, fs.ErrPermission, settings.ErrNotRegular, syscall.ENOTDIR, syscall.ELOOP}
	if slices.ContainsFunc(unreadable, func(cause error) bool { return errors.Is(err, cause) }) {
		return settings.Copy{}, nil
	}
	if err != nil {
		return settings.Copy{}, err
	}
	made, err := settings.Strip(format, content, settings.Options{})
	if err != nil {
		return made, text.WithRemedy(err, "mend the file")
	}
	return made, nil
}

func lateSecret(name string, format settings.Format, made settings.Copy, fault error) LateSecret {
	cause, fix := "now seems to hold a secret", "move that out"
	if fault != nil {
		cause, fix = text.SplitRemedy(fault)
		cause = "cannot be checked for secrets (" + text.Line(cause) + ")"
	} else if made.SecretIn != "" {
		cause += " in " + text.Line(made.SecretIn)
	}
	if fix != "" {
		fix += ", or "
	}
	why := fmt.Sprintf("%s, and the sandbox has no view of its own. So it is refused, and %s; "+
		"%suse run with view: own, or start again with the file in files.read", cause, withoutFile(format), fix)
	return LateSecret{Path: name, Why: why, Unchecked: fault != nil}
}

// Refusing returns r with these files refused in place of those that an earlier call named. It also returns what that
// changes, in sentences, of which there are none if it changes nothing.
func (r *Rules) Refusing(secrets []LateSecret) (_ *Rules, news []string) {
	isRefusal := func(rule Rule) bool { return rule.Guards == lateSecretGuard }
	earlier := r.where(isRefusal)
	refusals := &Rules{Sources: []Source{{Name: guardProfile, Builtin: true, Fixed: true}}}
	for _, secret := range secrets {
		rule := refusals.ownRule(FilesDeny, secret.Path, "This file "+secret.Why+".")
		rule.Guards = lateSecretGuard
		refusals.List = append(refusals.List, rule)
		isSame := func(old Rule) bool { return old.Pattern == rule.Pattern && old.Reason == rule.Reason }
		if !slices.ContainsFunc(earlier.List, isSame) {
			news = append(news, text.Line(secret.Path)+" "+secret.Why+".")
		}
	}
	for _, old := range earlier.List {
		if !refusals.lists(FilesDeny, old.Pattern) {
			news = append(news, text.Line(old.Entry)+" is no longer refused for what it holds.")
		}
	}
	return r.filter(func(rule Rule) bool { return !isRefusal(rule) }).with(refusals.filter(isRefusal)), news
}
