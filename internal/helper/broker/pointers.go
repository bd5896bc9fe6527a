package broker

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// These files lead git to another folder. A .git file must go on leading to a guarded one whatever the sandbox does
// later, so no name on its way may be one that could become a symlink.

const pointerPrefix = "gitdir: "

func absolute(base, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return base + "/" + name
}

// judgePointer returns the text that the file at p may have in place of this one.
func (c *call) judgePointer(p *place, g guard, text string) (string, error) {
	folder, line := path.Dir(p.path), strings.TrimRight(text, "\r\n")
	switch {
	case line == "": // uv marks the top of a tree so
		return text, nil
	case g.purpose == alternates:
		return text, c.checkAlternates(path.Dir(folder), line)
	case strings.ContainsFunc(line, unicode.IsControl):
		return "", objection("git reads one line here, with a path.")
	case g.purpose == dotGit:
		return c.steadyPointer(folder, line)
	case g.purpose == commonDir && line != "../..":
		return "", objection("This may name only the repository that the worktree belongs to, as ../.. does.")
	case g.purpose == backPointer && !c.mayWrite(absolute(folder, line)):
		return "", objection("This names a worktree that the sandbox cannot write, and which git would then change.")
	}
	return text, nil
}

func (c *call) mayWrite(name string) bool {
	return c.policy.Judged().File(policy.Write, glob.Resolve(name)).Allowed
}

// steadyPointer spells the path anew, in the form that was asked for if that is safe.
func (c *call) steadyPointer(folder, line string) (string, error) {
	named, isPointer := strings.CutPrefix(line, pointerPrefix)
	target := path.Clean(absolute(folder, named))
	switch {
	case !isPointer || !c.policy.Guard(target+"/HEAD").InGit:
		return "", objection("This would lead git to a folder whose settings are not guarded. " +
			"It may name one inside a .git that the sandbox can write.")
	case c.policy.Guard(folder).InDependency && !strings.Contains(target, "/.git/modules/"):
		return "", objection("The repository's hooks would be looked for in a dependency's folder, " +
			"where they are not protected. Put the worktree elsewhere.")
	}
	relative, _ := filepath.Rel(folder, target) // both are absolute
	inside := relative
	for strings.HasPrefix(inside, "../") {
		inside = inside[len("../"):]
	}
	// Wherever the folder is moved, this leads upwards and then into some .git.
	relativeIsSafe := strings.HasPrefix(inside+"/", ".git/") && c.isSteady(target, strings.Count(inside, "/")+1)
	absoluteIsSafe := c.isSteady(target, strings.Count(target, "/"))
	switch {
	case absoluteIsSafe && (path.IsAbs(named) || !relativeIsSafe):
		return pointerPrefix + target + "\n", nil
	case relativeIsSafe:
		return pointerPrefix + relative + "\n", nil
	}
	return "", objection("The way to that repository could later be replaced by a symlink. " +
		"Put the worktree inside the repository's own folder, or start the sandbox in that repository.")
}

// isSteady reports whether the last names of a path are no symlinks, and cannot become any.
func (c *call) isSteady(name string, count int) bool {
	for range count {
		info, err := os.Lstat(name)
		isLink := err == nil && info.Mode()&fs.ModeSymlink != 0
		// The folders of a cover are not the ones that git sees outside. A link in a .git can only be the probe.
		canBecome := c.policy.Create(name, fs.ModeSymlink).Allowed && !c.policy.Covered(name) &&
			!c.policy.Guard(name+"/HEAD").InGit
		if isLink || canBecome {
			return false
		}
		name = path.Dir(name)
	}
	return true
}

func (c *call) checkAlternates(objects, lines string) error {
	for line := range strings.SplitSeq(lines, "\n") {
		name := glob.Resolve(absolute(objects, line))
		if strings.HasPrefix(line, `"`) || !c.policy.MayRead(name) || glob.Within(name, "/proc") {
			return objection("This would have git take objects from a folder that the sandbox may not read.")
		}
	}
	return nil
}

// checkLocal says why a folder cannot be a remote. A push outside would run its hooks.
func (c *call) checkLocal(name string) error {
	for _, step := range (glob.Links{}).Follow(glob.Escape(name)) {
		if glob.Within(step.Pattern, "/proc") { // which can lead into the view
			return errors.New("it lies in /proc")
		}
	}
	name = glob.Resolve(name)
	switch {
	case !c.policy.MayRead(name):
		return errors.New("no rule allows reading that folder")
	case !c.policy.Covered(name) && !c.policy.GuardsGit(name):
		return errors.New("the hooks in that folder are not guarded")
	}
	return nil
}
