// Package importer turns the settings of srt (sandbox-runtime) and of Claude Code's sandbox into a
// policy. Where the two cannot mean the same, it says so.
package importer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

const maxSize = 1 << 20

// A remark says how the policy differs from the settings. These are the kinds, as their headings.
const (
	wider    = "Wider"
	leftOut  = "Left out, since it would widen"
	dropped  = "Not carried over"
	narrower = "Narrower"
)

type converter struct {
	site    policy.Site
	policy  compose.Policy
	remarks map[string][]string
	objects []*object
	err     error

	claude bool
	// start is the pattern of the folder at which the sandbox block's relative paths start.
	start string
	// source is the pattern of the settings' own folder, if a rule's /path may start there.
	source    string
	paths     []pathRule
	negations []negation
	// protected has the patterns that the other tool protects unasked.
	protected []string
}

// File converts a settings file. It returns a policy that loads, and the remarks that the policy's
// comments repeat. claudeDir is the folder of Claude Code's user settings.
func File(name string, site policy.Site, claudeDir string) (yaml string, remarks []string, err error) {
	text, err := read(name)
	if err != nil {
		return "", nil, err
	}
	c := &converter{site: site, start: ".", remarks: map[string][]string{}}
	root, err := c.parse(text)
	if err != nil {
		return "", nil, err
	}
	block, tool := root, "srt"
	switch {
	case root.has("sandbox", "permissions"):
		c.claude, block = true, root.object("sandbox")
	case root.has("enabled", "excludedCommands", "autoAllowBashIfSandboxed"):
		c.claude = true
	case !root.has("network", "filesystem"):
		return "", nil, errors.New(`it has neither srt's "network" and "filesystem" ` +
			`nor Claude Code's "sandbox" or "permissions"; check the path`)
	}
	if c.claude {
		tool = "Claude Code"
		if err := c.locate(name, claudeDir); err != nil {
			return "", nil, err
		}
		c.permissions(root.object("permissions"))
	}
	c.filesystem(block.object("filesystem"))
	c.network(block.object("network"))
	c.credentials(block.object("credentials"))
	if c.err != nil {
		return "", nil, c.err
	}
	c.defaults()
	if err := c.addPaths(); err != nil {
		return "", nil, err
	}
	c.nameLeftovers()
	return c.finish(tool)
}

// finish puts the remarks at the top of the policy, and checks that it loads.
func (c *converter) finish(tool string) (yaml string, remarks []string, err error) {
	c.policy.Note("Converted from the settings of %s. Read it before you use it.", tool)
	for _, kind := range []string{wider, leftOut, dropped, narrower} {
		if len(c.remarks[kind]) > 0 {
			c.policy.Note("")
			c.policy.Note("%s:", kind)
		}
		for _, remark := range c.remarks[kind] {
			c.policy.Note("  * %s", remark)
			remarks = append(remarks, kind+": "+remark)
		}
	}
	if _, err := c.policy.Compile(policy.Spec{}, c.site); err != nil {
		return "", nil, fmt.Errorf("the policy for it would not load: %w", err)
	}
	return c.policy.String(), remarks, nil
}

// locate finds where the paths in one of Claude Code's settings files start.
func (c *converter) locate(name, claudeDir string) error {
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return err
	}
	paths := compose.Paths{Home: c.site.Home}
	switch resolved := glob.Resolve(dir); {
	case resolved == glob.Resolve(claudeDir):
		c.start = paths.Literal(claudeDir)
		c.source = c.start
	case filepath.Base(dir) != ".claude" && resolved != glob.Resolve(c.site.Workspace): // one for --settings
		c.source = paths.Literal(dir)
	}
	return nil
}

func read(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path", errors.Unwrap(err))
	}
	defer f.Close()
	decoded := transform.NewReader(f, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxSize:
		return nil, errors.New("it is larger than 1 MiB; check the path")
	case !utf8.Valid(text):
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	return text, nil
}

func (c *converter) remark(kind, what, why string) {
	remark := what + ": " + why + "."
	// One entry can give several patterns, each with the same remark.
	if known := c.remarks[kind]; len(known) == 0 || known[len(known)-1] != remark {
		c.remarks[kind] = append(known, remark)
	}
}

// item names one entry of a list in the settings.
func item(o *object, key, value string) string {
	return fmt.Sprintf("%s%s %q", o.prefix, key, secret.MaskArgs([]string{value})[0])
}

func (c *converter) add(what string, list policy.Kind, pattern, comment string) bool {
	return c.addEntry(what, list, compose.Entry{Pattern: pattern, Comment: comment})
}

// addEntry adds an entry for what the settings hold, and reports whether the policy language has one.
func (c *converter) addEntry(what string, list policy.Kind, e compose.Entry) bool {
	err := c.policy.Add(list, e)
	switch {
	case err == nil:
	case list == policy.FilesDeny, list == policy.FilesProtect, list == policy.NetworkDeny, list == policy.EnvDrop:
		c.remark(wider, what, "this restriction is lost ("+secret.Mask(err.Error())+")")
	default:
		c.remark(dropped, what, secret.Mask(err.Error()))
	}
	return err == nil
}

// offer adds an entry commented out, since it would allow more than the settings did.
func (c *converter) offer(what string, list policy.Kind, pattern, why string) {
	if c.addEntry(what, list, compose.Entry{Pattern: pattern, Off: true, Comment: "Would widen: " + why + "."}) {
		c.remark(leftOut, what, why)
	}
}

// defaults adds what both tools do unasked, and names what agentd does otherwise.
func (c *converter) defaults() {
	const what = "the defaults"
	c.policy.Extends = []string{"base"}
	c.policy.SetEnv = map[string]string{"TMPDIR": "$PRIVATE"}
	for _, pattern := range []string{"$PRIVATE", "/dev/shm/{sem.,psm_}*"} {
		c.add(what, policy.FilesWrite, pattern, "Temporary files and semaphores.")
	}
	c.protected = []string{"./.{gitconfig,gitmodules,bashrc,bash_profile,zshrc,zprofile,profile,ripgreprc}"}
	if c.claude {
		c.protected = append(c.protected,
			"./.claude/{workflows,scheduled_tasks.json}", "./{HEAD,objects,refs}", "~/.claude", "~/.claude.json")
		c.remark(dropped, "other settings files",
			"Claude Code merges managed, user, project and local settings; import each, and join them with extends")
		c.remark(narrower, "the agent itself", "the settings cover its commands only; "+
			"to confine it too, add its own hosts and state, and unprotect ~/.claude")
	}
	for _, pattern := range c.protected {
		c.add(what, policy.FilesProtect, pattern, "Protected there by default.")
	}
	c.remark(wider, "protected names",
		"git's, editors' and shells' settings are protected at the top of the workspace, not in other folders")
	c.remark(wider, "servers", "programs on this host can connect to one inside")
	c.remark(narrower, "reads",
		"only the system, toolchains and the workspace are readable, not all that is not denied; add to files.read")
	c.remark(narrower, "the environment", "secrets are dropped from it; add to env.keep")
}

func (c *converter) credentials(o *object) {
	mode := func(entry *object, what string) {
		if entry.text("mode") != "deny" {
			c.remark(narrower, what, "it is withheld, not masked")
		}
	}
	for _, file := range o.objects("files") {
		name := file.text("path")
		c.path(pathRule{what: item(file, "path", name), list: policy.FilesDeny}, c.start, name)
		mode(file, item(file, "path", name))
	}
	for _, variable := range o.objects("envVars") {
		name := variable.text("name")
		c.add(item(variable, "name", name), policy.EnvDrop, glob.Escape(name), "")
		mode(variable, item(variable, "name", name))
	}
}
