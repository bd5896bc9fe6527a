package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/policy"
)

// maxExtends is how many files or profiles may extend one another.
const maxExtends = 10

// fencePrograms are denied by fence unless command.useDefaults is false.
var fencePrograms = strings.Fields("chroot fdisk halt insmod kexec mkfs mkfs.* modprobe nsenter parted poweroff " +
	"reboot rmmod shutdown unshare")

// fenceSettings holds what depends on every file of a chain of extends.
type fenceSettings struct {
	useDefaults bool
	// judgesArguments says that fence holds every process to the rules with arguments, not only its own command line.
	judgesArguments bool
	commands        []fenceCommand
	localOutbound   bool
	localPorts      []hostRule
}

type fenceCommand struct {
	what  string
	words []string
}

func (c *converter) fence(name string, root *object) {
	s := fenceSettings{useDefaults: true}
	c.protectStartupFiles()
	c.fenceFile(&s, name, root, 0)
	if s.useDefaults {
		for _, program := range fencePrograms {
			c.add("the defaults", policy.CommandsDeny, program, "")
		}
		c.remark(wider, "fence's default commands", "those with arguments, for dd, docker, init and systemctl, "+
			"are not denied; the disks and sockets that they need are out of reach")
	}
	for _, command := range s.commands {
		if s.judgesArguments && len(command.words) > 1 {
			command.words = command.words[:1]
			c.remark(narrower, command.what, "a policy cannot judge arguments, so the whole program is denied")
		}
		c.command(command.what, policy.CommandsDeny, command.words)
	}
	for _, port := range s.localPorts {
		if s.localOutbound {
			c.allowDomain(port.what, port.domain)
		} else {
			c.offer(port.what, policy.NetworkAllow, port.domain, "allowLocalOutbound is not true")
		}
	}
}

// fenceFile converts what a file extends, and then the file.
func (c *converter) fenceFile(s *fenceSettings, name string, o *object, depth int) {
	o.remove("$schema")
	c.fenceExtends(s, name, o, depth)
	c.fenceFilesystem(o.object("filesystem"))
	c.fenceSSH(o.object("ssh"))

	network := o.object("network")
	c.network(network)
	s.localOutbound = network.flag("allowLocalOutbound", network.flag("allowLocalBinding", s.localOutbound))
	for _, port := range decode[[]uint16](network, network.remove("allowLocalOutboundPorts"), "a list of ports") {
		what := item(network, "allowLocalOutboundPorts", fmt.Sprint(port))
		s.localPorts = append(s.localPorts, hostRule{what, fmt.Sprint("localhost:", port)})
	}

	command := o.object("command")
	s.useDefaults = command.flag("useDefaults", s.useDefaults)
	mode := command.oneOf(command.remove("runtimeExecPolicy"), "path", "argv")
	if mode != "" {
		s.judgesArguments = mode == "argv"
	}
	for _, line := range command.list("deny") {
		s.commands = append(s.commands, fenceCommand{item(command, "deny", line), strings.Fields(line)})
	}
	for _, line := range command.list("allow") {
		c.remark(dropped, item(command, "allow", line), "in a policy nothing lifts the denial of a program")
	}
}

func (c *converter) fenceFilesystem(o *object) {
	c.filesystem(o)
	for _, name := range o.list("allowExecute") {
		what := item(o, "allowExecute", name)
		c.path(pathRule{what: what, list: policy.FilesRead, syntax: syntaxOf(name)}, ".", name)
		c.remark(wider, what, "a folder there can also be listed")
	}
	for _, key := range []string{"defaultDenyRead", "strictDenyRead"} {
		if o.flag(key, false) {
			c.unlistedDenied = true
			c.remark(wider, o.name(key), "the system, toolchains and their settings stay readable")
		}
	}
}

// fenceSSH closes ssh's port if there is any rule for it, since a policy cannot see a remote command.
func (c *converter) fenceSSH(o *object) {
	o.remove("allowAllCommands")
	o.remove("inheritDeny")
	rules := slices.Concat(
		o.list("allowedHosts"), o.list("deniedHosts"), o.list("allowedCommands"), o.list("deniedCommands"))
	if len(rules) > 0 {
		what := strings.TrimSuffix(o.prefix, ".")
		c.denyDomain(what, "*:22", "")
		c.add(what, policy.CommandsDeny, "ssh", "")
		c.remark(narrower, what, "a policy cannot judge remote commands, so ssh and port 22 are denied altogether")
	}
}

func (c *converter) fenceExtends(s *fenceSettings, name string, o *object, depth int) {
	parent := o.text("extends")
	what := item(o, "extends", parent)
	switch {
	case parent == "":
		return
	case depth == maxExtends:
		c.fail("%s leads in a circle, or through more than %d files; correct it", what, maxExtends)
		return
	case parent == "@base":
		parent = c.fenceUserFile()
		if parent == "" {
			c.remark(dropped, what, "you have no settings of your own for fence, so it adds nothing")
			return
		}
	case !strings.ContainsAny(parent, `/\`) && parent[0] != '.':
		c.fenceTemplate(what, parent)
		return
	case !filepath.IsAbs(parent):
		parent = filepath.Join(filepath.Dir(name), parent)
	}
	// Opening a pipe or a device could wait for ever.
	if info, err := os.Stat(parent); err == nil && !info.Mode().IsRegular() {
		c.fail("%s is not a file; correct it", what)
		return
	}
	root, err := c.load(parent, shown(filepath.Base(parent))+": ")
	if err != nil {
		c.fail("%s: %w", what, err)
		return
	}
	c.fenceFile(s, parent, root, depth+1)
}

// fenceUserFile returns the settings that fence uses outside any project, if there are any.
func (c *converter) fenceUserFile() string {
	for _, stem := range []string{c.dirs.Fence + "/fence", c.site.Home + "/.fence"} {
		for _, name := range []string{stem + ".jsonc", stem + ".json"} {
			if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
				return name
			}
		}
	}
	return ""
}

// fenceTemplate adds what is known of a template. Its text is inside fence, and changes with fence's version.
func (c *converter) fenceTemplate(what, name string) {
	const remedy = "for all of it, save what `fence config show` prints, and import that"
	if name != "code" && !strings.HasPrefix(name, "code-") {
		c.remark(wider, what, "this template is inside fence, so its denials are lost; "+remedy)
		return
	}
	c.remark(wider, what, "this template is inside fence; its known denials of files, hosts and sudo are kept, "+
		"but not those of subcommands such as git push, nor what it allows outside the workspace; "+remedy)
	c.path(pathRule{what: what, list: policy.FilesWrite}, ".", ".")
	// The credentials that it hides are denied by the base profile.
	for _, secret := range []string{".env", ".env.*", "*.key", "*.p12", "*.pem", "*.pfx"} {
		c.path(pathRule{what: what, list: policy.FilesProtect, syntax: gitignore}, ".", "**/"+secret)
	}
	for _, host := range []string{"*.sentry.io", "statsig.anthropic.com", "169.254.169.254"} {
		c.denyDomain(what, host, "")
	}
	c.add(what, policy.CommandsDeny, "sudo", "")
}
