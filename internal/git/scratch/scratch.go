// Package scratch runs git in a repository of its own, which borrows another's objects and nothing else. So git heeds
// no setting, hook, attribute or replacement that a sandbox could have written, and none of the user's.
package scratch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/text"
)

// patience ends a git that waits for a pipe which has been put in an object's place.
const patience = 2 * time.Minute

// systemFolders hold no program of a sandbox's. The user's PATH may lead into the workspace.
var systemFolders = []string{"/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"}

// Program returns the system's program of a name, or "".
func Program(name string) string {
	for _, folder := range systemFolders {
		if found, err := exec.LookPath(path.Join(folder, name)); err == nil {
			return found
		}
	}
	return ""
}

// Source is what a repository borrows.
type Source struct {
	// Objects are folders, which need not exist.
	Objects []string
	// SharedIndexes are the files that a split index may refer to.
	SharedIndexes []string
	// Shallow is the text of the file of that name.
	Shallow string
	SHA256  bool
}

// Repository is a bare one.
type Repository struct {
	Dir string
	git string
}

// New makes a repository in a folder that no sandbox can write.
func New(parent string, source Source) (_ *Repository, err error) {
	r := &Repository{git: Program("git")}
	if r.git == "" {
		return nil, fmt.Errorf("this needs git, and there is none in %s; install it", strings.Join(systemFolders, ", "))
	}
	if r.Dir, err = os.MkdirTemp(parent, ""); err != nil {
		return nil, err
	}
	files := map[string]string{"HEAD": "ref: refs/heads/none\n", "config": "[core]\nbare = true\nfsync = none\n"}
	if source.SHA256 {
		files["config"] += "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
	}
	if source.Shallow != "" {
		files["shallow"] = source.Shallow
	}
	for _, folder := range source.Objects {
		if info, err := os.Lstat(folder); err == nil && info.IsDir() {
			files["objects/info/alternates"] += Quote(folder) + "\n"
		}
	}
	err = errors.Join(os.MkdirAll(r.File("objects/info"), 0o700), os.Mkdir(r.File("refs"), 0o700))
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(r.File(name), []byte(content), 0o600))
	}
	for _, file := range source.SharedIndexes {
		_ = os.Symlink(file, r.File(path.Base(file))) // two of one name are the same
	}
	if err != nil {
		r.Remove()
		return nil, err
	}
	return r, nil
}

// File returns the path of one in the repository.
func (r *Repository) File(name string) string { return path.Join(r.Dir, name) }

// Remove is for when it is no longer needed. What is left goes with the folder around it.
func (r *Repository) Remove() { _ = os.RemoveAll(r.Dir) }

// Call is one run of git.
type Call struct {
	Args []string
	In   io.Reader
	// Index is the path of one, and Env has more variables.
	Index string
	Env   []string
}

// Do returns what git prints.
func (r *Repository) Do(c Call) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, r.git, c.Args...)
	cmd.Dir, cmd.Stdin = r.Dir, c.In
	cmd.Env = append([]string{
		"GIT_DIR=" + r.Dir, "HOME=" + r.Dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_LITERAL_PATHSPECS=1",
		"LC_ALL=C", "PATH=" + strings.Join(systemFolders, ":"),
	}, c.Env...)
	if c.Index != "" {
		cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+c.Index)
	}
	var said bytes.Buffer
	cmd.Stderr = &said
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", c.Args[0], err, text.Clip(strings.TrimSpace(said.String()), 500))
	}
	return string(out), nil
}

// Run is Do for a call that has only arguments.
func (r *Repository) Run(args ...string) (string, error) { return r.Do(Call{Args: args}) }

// IsAncestor reports whether a commit is known to be or lead to another.
func (r *Repository) IsAncestor(older, newer string) bool {
	_, err := r.Run("merge-base", "--is-ancestor", older, newer)
	return err == nil
}

// Quote spells a path as git's C-style quoting does.
func Quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}

// Fields splits what git has printed under -z.
func Fields(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}
