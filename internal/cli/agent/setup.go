package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"

	"github.com/agentd/agentd/internal/cli/userfile"
	"github.com/agentd/agentd/internal/text"
)

// mark ends each line that setup adds to a file which is not JSON, so that it can take them back.
const mark = " # added by agentctl setup "

// Register adds the hook to the user's settings, and returns the files that it has changed.
func (a Agent) Register(u User) (changed []string, _ error) {
	file := u.Locate(a.HookFile)
	err := edit(&changed, file, func(old []byte) ([]byte, error) {
		return editJSON(old, func(d *document) error { return d.addHooks(a.Name, a.Events) })
	})
	if err != nil || a.Name != codex.Name {
		return changed, err
	}
	key, registered := codexHookKey(u)
	if !registered { // the user has written it another way, and trusted it if they wanted to
		return changed, nil
	}
	err = edit(&changed, u.Locate(codexConfig), func(old []byte) ([]byte, error) {
		table := fmt.Sprintf("[hooks.state.%q]", key)
		next := a.withLines(old, table, fmt.Sprintf("trusted_hash = %q", codexHookHash()))
		config, err := formatOf(codexConfig).decode(old)
		if err != nil || at(config, "hooks", "state", key) != nil {
			return old, err
		}
		if _, err := formatOf(codexConfig).decode(next); err != nil {
			return nil, fmt.Errorf("the hook's trust cannot be added (%w); give it with /hooks in Codex", err)
		}
		return next, nil
	})
	return changed, err
}

// startupFiles returns, by shell, the file that an interactive one reads.
func startupFiles(u User) map[string]string {
	return map[string]string{
		"bash": u.Home + "/.bashrc", "zsh": u.Locate("~/.zshrc"), "fish": u.Locate("~/.config/fish/config.fish"),
	}
}

// Shim has the user's shell take the agent's name for agentctl with some flags and that name. A program in the agent's
// place would be replaced by its next update, or be found by agentctl itself.
func (a Agent) Shim(u User, flags []string) (changed []string, _ error) {
	command := text.Command(slices.Concat([]string{"agentctl"}, flags, []string{a.Name}))
	line := "alias " + a.Name + "=" + text.Quote(command)
	shell := path.Base(cmp.Or(u.Getenv("SHELL"), "bash"))
	file := startupFiles(u)[shell]
	if file == "" {
		return nil, fmt.Errorf("the shim is for bash, zsh and fish, not %s; add this yourself: %s", shell, line)
	}
	err := edit(&changed, file, func(old []byte) ([]byte, error) { return a.withLines(old, line), nil })
	return changed, err
}

// Remove takes back what Register and Shim did.
func (a Agent) Remove(u User) (changed []string, _ error) {
	err := edit(&changed, u.Locate(a.HookFile), func(old []byte) ([]byte, error) {
		return editJSON(old, func(d *document) error {
			d.removeHooks()
			return nil
		})
	})
	for _, file := range slices.Sorted(maps.Values(startupFiles(u))) {
		failure := edit(&changed, file, func(old []byte) ([]byte, error) { return a.withLines(old), nil })
		err = errors.Join(err, failure)
	}
	if a.Name == codex.Name {
		failure := edit(&changed, u.Locate(codexConfig), a.withoutTrust)
		err = errors.Join(err, failure)
	}
	return changed, err
}

// withoutTrust refuses if a key has been added to the table, since that would fall to the one before.
func (a Agent) withoutTrust(old []byte) ([]byte, error) {
	next := a.withLines(old)
	before, _ := formatOf(codexConfig).decode(old) // what did not parse can only get better
	after, err := formatOf(codexConfig).decode(next)
	delete(before, "hooks")
	delete(after, "hooks")
	if !bytes.Equal(old, next) && (err != nil || !reflect.DeepEqual(before, after)) {
		return nil, errors.New("the table that setup added has more keys by now; remove it yourself")
	}
	return next, nil
}

func edit(changed *[]string, file string, change func([]byte) ([]byte, error)) error {
	differs, err := userfile.Edit(file, change)
	if differs && err == nil {
		*changed = append(*changed, file)
	}
	return err
}

// withLines returns a text with these lines in the place of those that were added before.
func (a Agent) withLines(old []byte, lines ...string) []byte {
	added := regexp.MustCompile(`(?m)^.*` + mark + a.Name + `\r?(\n|\z)`)
	var block []byte
	for _, line := range lines {
		block = append(block, line+mark+a.Name+"\n"...)
	}
	if bytes.Equal(bytes.Join(added.FindAll(old, -1), nil), block) {
		return old
	}
	next := added.ReplaceAll(old, nil)
	if len(next) > 0 && len(block) > 0 && !bytes.HasSuffix(next, []byte("\n")) {
		next = append(next, '\n')
	}
	return append(next, block...)
}
