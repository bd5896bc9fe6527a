package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/test/internal/rig"
)

// side is a way to run a command, and a column of the table.
type side string

const (
	unconfined side = "unconfined"
	agentd     side = "agentd"
	bubblewrap side = "bubblewrap"
	srt        side = "srt"
)

var (
	sides = []side{unconfined, agentd, bubblewrap, srt}
	// bubblewrap has no rules for hosts.
	networkSides = []side{unconfined, agentd, srt}
	ownSides     = []side{unconfined, agentd}
)

func (s side) peer() bool { return s == bubblewrap || s == srt }

// rules are what a command gets besides a readable system and a writable workspace.
type rules struct {
	host string
	// hidden are patterns for names of files, at any depth of the workspace.
	hidden []string
	// shared are folders that the default profile may write, so only the peers are told.
	shared []string
	// policy is for agentd alone, in place of hidden. It lacks its version.
	policy string
	// flags are agentctl's.
	flags []string
}

// under returns the words that run a command on one side.
func (b *bench) under(s side, r rules, args ...string) (words []string, err error) {
	switch s {
	case unconfined:
		return args, nil
	case agentd:
		words, err = b.agentctl(r)
	case bubblewrap:
		words, err = b.bwrap(r)
	case srt:
		words, err = b.srt(r)
	}
	return slices.Concat(words, []string{"--"}, args), err
}

// compare fills some sides of a row, each with a sample of the same command.
func (b *bench) compare(row string, on []side, r rules, method func(args ...string) sample, args ...string) error {
	for _, s := range on {
		words, err := b.under(s, r, args...)
		if err != nil {
			return err
		}
		b.add(s, method(words...), row)
	}
	return nil
}

func (b *bench) agentctl(r rules) ([]string, error) {
	words := append([]string{"agentctl", "run"}, r.flags...)
	if r.host != "" {
		words = append(words, "--allow-host", r.host)
	}
	if len(r.hidden) > 0 {
		r.policy = "files: {deny: ['**/" + strings.Join(r.hidden, "', '**/") + "']}"
	}
	if r.policy == "" {
		return words, nil
	}
	file, err := b.save("yaml", []byte("version: 1\n"+r.policy))
	return append(words, "--policy", file), err
}

func (b *bench) bwrap(r rules) ([]string, error) {
	words := []string{
		"bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net", "--bind", b.Workspace, b.Workspace,
	}
	for _, folder := range r.shared {
		words = append(words, "--bind", folder, folder)
	}
	// It has no patterns, so it is told the matches, which the measures put at the top.
	for _, pattern := range r.hidden {
		files, err := filepath.Glob(filepath.Join(b.Workspace, pattern))
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			words = append(words, "--ro-bind", "/dev/null", file)
		}
	}
	return words, nil
}

func (b *bench) srt(r rules) ([]string, error) {
	type lists map[string][]string
	hidden := []string{}
	for _, pattern := range r.hidden {
		hidden = append(hidden, b.Workspace+"/**/"+pattern)
	}
	settings, err := json.Marshal(map[string]lists{
		"network":    {"allowedDomains": strings.Fields(r.host), "deniedDomains": {}},
		"filesystem": {"allowWrite": append([]string{b.Workspace}, r.shared...), "denyRead": hidden, "denyWrite": {}},
	})
	if err != nil {
		return nil, err
	}
	file, err := b.save("json", settings)
	return []string{"env", "TMPDIR=" + b.Home, "srt", "--settings", file}, err // it leaves sockets there
}

// save writes a new file in the home folder.
func (b *bench) save(extension string, text []byte) (string, error) {
	b.saved++
	file := filepath.Join(b.Home, fmt.Sprintf("rules-%d.%s", b.saved, extension))
	return file, os.WriteFile(file, text, 0o644)
}

// srtFolder names the variable that says where srt is installed. It is empty if it is not.
const srtFolder = "AGENTD_BENCH_SRT"

func fetchSRT() error {
	if _, done := os.LookupEnv(srtFolder); done {
		return nil
	}
	folder, err := output(exec.Command("test/srt"))
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench: going on without srt:", err)
	}
	return os.Setenv(srtFolder, folder)
}

// installSRT copies srt to where the rig's users can run it.
func installSRT(r *rig.Rig) error {
	folder, copied := os.Getenv(srtFolder), filepath.Join(r.Root, "srt")
	if folder == "" {
		return nil
	} else if err := os.CopyFS(copied, os.DirFS(folder)); err != nil {
		return err
	}
	return os.Symlink(filepath.Join(copied, "node_modules/.bin/srt"), filepath.Join(r.Bin, "srt"))
}
