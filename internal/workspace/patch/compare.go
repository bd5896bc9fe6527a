package patch

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/helper/guards"
	"github.com/agentd/agentd/internal/workspace/change"
)

// A file beyond these is summed up.
const (
	// maxSmall bounds one that a person is shown, and one that a patch holds in binary.
	maxSmall = 1 << 20
	maxText  = 8 << 20
	maxInAll = 256 << 20
	maxDepth = 500
)

// The summaries.
const (
	binary     = "binary"
	large      = "large"
	unreadable = "its content was not kept"
	unfit      = "no patch can hold it"
	onlyMode   = "mode"
	attributes = "extended attributes"
)

// group is files that git compares in one way. It is a pair of commits.
type group struct {
	name          string
	before, after strings.Builder
}

// comparer writes the stream for git-fast-import(1).
type comparer struct {
	*change.Record
	use    Use
	stream *bufio.Writer
	blobs  int
	bytes  int64
	// encoded files are in git's binary form, which is plain text whatever they hold.
	plain, encoded group
	byName         map[string]*File
}

func (p *Patch) compare(r *change.Record, use Use, progress change.Progress) error {
	if len(p.Files) == 0 {
		return nil
	}
	git, err := r.Git("")
	if err != nil {
		return err
	}
	defer git.Remove()
	stream, err := os.Create(git.File("stream"))
	if err != nil {
		return err
	}
	defer stream.Close()
	c := &comparer{Record: r, use: use, stream: bufio.NewWriter(stream), byName: map[string]*File{}}
	c.plain.name, c.encoded.name = "plain", "encoded"
	for i, f := range p.Files {
		progress("comparing", i, len(p.Files))
		if f.Summary == "" {
			f.Summary = c.add(f)
		}
		p.Incomplete = p.Incomplete || slices.Contains([]string{binary, large, unreadable, unfit}, f.Summary)
	}
	c.commit(&c.plain)
	c.commit(&c.encoded)
	err = c.stream.Flush()
	if err == nil {
		_, err = stream.Seek(0, 0)
	}
	if err == nil {
		args := strings.Fields("-c core.protectNTFS=false -c core.compression=0 fast-import --quiet --depth=0")
		_, err = git.Do(scratch.Call{Args: args, In: stream})
	}
	if err != nil {
		return err
	}
	if err := c.count(git); err != nil || use == ToCount {
		return err
	}
	p.text, err = c.diff(git)
	return err
}

func isBlob(e change.Entry) bool { return e.Kind == change.File || e.Kind == change.Symlink }

func modeOf(e change.Entry) history.Mode {
	if e.Kind == change.Symlink {
		return history.Symlink
	}
	return guards.ModeOf(e.Mode & 0o100)
}

// add returns the summary of a file that it leaves out.
func (c *comparer) add(f *File) string {
	before, after := f.step.Before, f.step.After
	limit := int64(maxText)
	if c.use == ToRead {
		limit = maxSmall
	}
	sameContent := f.step.SameContent ||
		before.Kind == after.Kind && after.Kind != change.File && before.Target == after.Target
	switch {
	case sameContent && before.Mode == after.Mode:
		return attributes
	case sameContent && (modeOf(before) == modeOf(after) || !isBlob(after)):
		return onlyMode
	case !isBlob(before) && !isBlob(after):
		return f.Type
	case !c.fits(f.step):
		return unfit
	case max(before.Size, after.Size) > limit || c.bytes > maxInAll:
		return large
	}
	old, oldErr := c.Text(before, limit)
	current, err := c.Text(after, limit)
	g := &c.plain
	switch isBinary := strings.ContainsRune(old, 0) || strings.ContainsRune(current, 0); {
	case errors.Join(oldErr, err) != nil:
		return unreadable
	case isBinary && (c.use != ToApply || max(before.Size, after.Size) > maxSmall):
		return binary
	case c.use == ToApply && (hasControls(old) || hasControls(current)):
		g = &c.encoded
	}
	name := c.Shown(f.step.Path)
	c.byName[name] = f
	c.addBlob(&g.before, name, before, old)
	c.addBlob(&g.after, name, after, current)
	return ""
}

// fits is false for what git keeps out of its trees.
func (c *comparer) fits(s *change.Step) bool {
	name := "/" + strings.ToLower(c.Shown(s.Path)) + "/"
	isLink := s.Before.Kind == change.Symlink || s.After.Kind == change.Symlink
	canEncode := c.use != ToApply || !hasControls(s.Before.Target+s.After.Target) // git prints a link's as it is
	return canEncode && !strings.Contains(name, "/.git/") && strings.Count(name, "/") < maxDepth &&
		(!isLink || !strings.Contains(name, "/.gitmodules/"))
}

// hasControls reports whether text could act on a terminal, where a patch often ends up even through a pipe.
func hasControls(content string) bool {
	return strings.ContainsFunc(strings.ReplaceAll(content, "\r\n", "\n"), func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\t' && r != '\f'
	})
}

func (c *comparer) addBlob(commit *strings.Builder, name string, e change.Entry, content string) {
	if !isBlob(e) {
		return
	}
	c.blobs++
	c.bytes += int64(len(content))
	fmt.Fprintf(c.stream, "blob\nmark :%d\ndata %d\n%s\n", c.blobs, len(content), content)
	fmt.Fprintf(commit, "M %s :%d %s\n", modeOf(e), c.blobs, scratch.Quote(name))
}

func (c *comparer) commit(g *group) {
	const form = "commit refs/heads/%s-%s\ncommitter agentd <> 0 +0000\ndata 0\n%s\n"
	fmt.Fprintf(c.stream, form, g.name, "old", g.before.String())
	fmt.Fprintf(c.stream, form, g.name, "new", g.after.String())
}

func (c *comparer) count(git *scratch.Repository) error {
	if c.use == ToApply {
		return nil
	}
	out, err := git.Run("diff-tree", "-r", "--numstat", "-z", "--no-renames", "plain-old", "plain-new")
	for _, line := range scratch.Fields(out) {
		if fields := strings.SplitN(line, "\t", 3); len(fields) == 3 && c.byName[fields[2]] != nil {
			f := c.byName[fields[2]]
			f.Added, _ = strconv.Atoi(fields[0]) // git prints a number
			f.Removed, _ = strconv.Atoi(fields[1])
		}
	}
	return err
}

func (c *comparer) diff(git *scratch.Repository) (string, error) {
	if c.use == ToRead {
		return git.Run("-c", "core.quotePath=false", "diff-tree", "-p", "-M", "--histogram", "plain-old", "plain-new")
	}
	// `git apply` takes names from the top of the repository, wherever it is run.
	var folder string
	if c.Top != "" {
		folder = strings.TrimPrefix(c.Workspace, c.Top)
	}
	args := []string{
		"diff-tree", "-p", "--binary", "--full-index", "--no-renames",
		"--src-prefix=" + path.Join("a", folder) + "/", "--dst-prefix=" + path.Join("b", folder) + "/",
	}
	plain, err := git.Run(append(args, "plain-old", "plain-new")...)
	if err != nil || c.encoded.before.Len()+c.encoded.after.Len() == 0 {
		return plain, err
	}
	if err := os.WriteFile(git.File("binary"), []byte("* -diff\n"), 0o600); err != nil {
		return "", err
	}
	encoded, err := git.Run(slices.Concat([]string{"-c", "core.attributesFile=" + git.File("binary")}, args,
		[]string{"encoded-old", "encoded-new"})...)
	return plain + encoded, err
}
