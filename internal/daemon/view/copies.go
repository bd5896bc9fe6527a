package view

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/policy"
)

// All that is in this file runs with the user's rights, outside the view.

const settingChanges = follow.Entries | follow.Saves | follow.Attributes

// copied is a file of settings without its secrets.
type copied struct {
	// Setting has no paths for a file that was first named after the start.
	policy.Setting
	exists bool
	text   []byte
	// names are the paths that the host has now. With moved, the links among them lead to another file than at first.
	names []string
	moved bool
}

// copier makes the copies of one round.
type copier struct {
	*keeper
	policy *policy.Policy
	// copies has a file before the one that names it.
	copies []copied
	later  map[string]bool
}

func (c *copier) copyAll() {
	var paths []string
	for _, setting := range c.policy.Settings {
		paths = append(paths, setting.Paths...)
	}
	c.watchNames(settingChanges, paths...)
	for _, setting := range c.policy.Settings {
		made := copied{Setting: setting}
		made.Append += c.Append[setting.Format]
		for _, name := range setting.Paths {
			if _, err := os.Lstat(name); err == nil && c.policy.MayRead(name) {
				made.names = append(made.names, name)
			}
		}
		if len(made.names) > 0 {
			c.fill(&made)
		}
		c.copies = append(c.copies, made)
	}
}

// fill leaves a file that the user cannot read as if it were missing.
func (c *copier) fill(made *copied) {
	source, ok := c.policy.CopySource(made.Name)
	if !ok {
		return
	}
	made.moved = !slices.Contains(made.Paths, source)
	if made.moved {
		c.watchNames(settingChanges, source)
	}
	f, err := openPath(source)
	if err != nil {
		return
	}
	defer unix.Close(f.fd)
	if !f.is(unix.S_IFREG) {
		return
	}
	original, err := settings.Read(linkTo(f.fd))
	if err != nil {
		return
	}
	options := settings.Options{HasVariable: c.policy.KeepsVariable}
	if len(made.Paths) == 0 {
		options.Folder = glob.Escape(path.Dir(source))
	}
	// What the sandbox can write must not choose further files for it to read.
	if c.policy.Covered(source) && !made.moved || !c.policy.File(policy.Write, source).Allowed {
		options.Rename = func(named settings.Named) string { return c.rename(named, made) }
	}
	stripped, err := settings.Strip(made.Format, original, options)
	if err != nil {
		c.fault(fmt.Sprintf("%s: these settings do not apply, since they cannot be shown without their secrets: %v; "+
			"mend the file", text.Line(made.Name), err))
	}
	if made.Append != "" && len(stripped.Text) > 0 && stripped.Text[len(stripped.Text)-1] != '\n' {
		stripped.Text = append(stripped.Text, '\n')
	}
	made.text, made.exists = append(stripped.Text, made.Append...), true
}

// rename returns the name by which git inside finds a file that its settings name. It stops at one that it is refused,
// and no rule can be added for a file that is first named now. So that gets a copy in the folder of copies.
func (c *copier) rename(named settings.Named, from *copied) string {
	file, ok := named.File(c.Home, from.Name)
	if !ok || file.Folder {
		return named.Name
	}
	source, ok := c.policy.CopySource(file.Path)
	isSetting := func(s policy.Setting) bool { return slices.Contains(s.Paths, source) }
	switch {
	case source == os.DevNull:
		return source
	case !ok:
		c.fault(text.Line(file.Path) + ": git's settings name this file, and do without it, since it is denied")
		return ""
	case slices.ContainsFunc(c.policy.Settings, isSetting), c.policy.MayRead(source) && !c.policy.Covered(source):
		if len(from.Paths) == 0 {
			return file.Path // a relative name would start at the folder of copies
		}
		return named.Name
	case len(c.later) >= policy.MaxSettings:
		return ""
	}
	sum := sha256.Sum256([]byte(string(file.Format) + file.Path))
	made := copied{Setting: policy.Setting{
		Name: file.Path, Format: file.Format, Copy: path.Join(path.Dir(from.Copy), fmt.Sprintf("%x", sum[:12])),
	}}
	if !c.later[made.Copy] {
		c.later[made.Copy] = true
		c.fill(&made)
		made.exists = true // git takes an empty file as it does a missing one
		c.copies = append(c.copies, made)
	}
	return made.Copy
}
