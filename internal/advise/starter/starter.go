// Package starter asks the user's own tools how they are set up, and writes a first policy from that.
package starter

import (
	"cmp"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/policy"
)

// finding is what one tool's settings say.
type finding struct {
	// urls may hold passwords.
	urls  []string
	notes []string
	err   error
}

// tool is a package manager, with what it has said.
type tool struct {
	name string
	ask  func() finding
	finding
}

func (u *user) askTools() []tool {
	tools := []tool{
		{name: "Go", ask: u.golang}, {name: "npm", ask: u.npm},
		{name: "pip", ask: u.pip}, {name: "cargo", ask: u.cargo},
	}
	var asking sync.WaitGroup
	for i := range tools {
		asking.Go(func() { tools[i].finding = tools[i].ask() })
	}
	asking.Wait()
	return tools
}

// Policy returns the starter policy for a user with this environment, working in dir.
func Policy(dir, home string, environ []string) (string, error) {
	tools := newUser(dir, home, environ).askTools()
	p := compose.Policy{Extends: []string{"default"}}
	p.Note("A policy for agentd. Use it with: agentctl run --policy FILE -- COMMAND")
	p.Note("The default profile lets a command read the system and your toolchains, and change the workspace,")
	p.Note("temporary folders and build caches. What is not allowed is refused.")
	p.Note("A registry may serve its files from a second host; agentctl learn finds what a run lacked.")
	p.Note("")
	var errs []error
	add := func(list policy.Kind, e compose.Entry) { errs = append(errs, p.Add(list, e)) }
	for _, tool := range tools {
		if tool.err != nil {
			p.Note("%s: %v. If you use it, add its registry to network.allow.", tool.name, tool.err)
		}
		for _, raw := range tool.urls {
			if host, ok := hostOf(raw); ok {
				add(policy.NetworkAllow, compose.Entry{Pattern: host, Comment: "From " + tool.name + "'s settings."})
			} else if !strings.HasPrefix(raw, "file:") && !strings.HasPrefix(raw, "/") {
				p.Note("%s: one of its addresses is not a plain URL; add that host to network.allow.", tool.name)
			}
		}
		for _, note := range tool.notes {
			p.Note("%s: %s", tool.name, note)
		}
	}
	example := func(list policy.Kind, pattern, comment string) {
		add(list, compose.Entry{Pattern: pattern, Comment: comment, Off: true})
	}
	example(policy.FilesRead, "~/datasets", "More to read, list and execute.")
	example(policy.FilesWrite, "~/.cache/tool", "More to create, change and delete.")
	example(policy.FilesProtect, "./migrations", "Readable, but never changed.")
	example(policy.FilesDeny, "**/.env", "Not even readable.")
	example(policy.NetworkAllow, "api.example.com", "Other hosts, such as the model's. Without a port, 80 and 443.")
	example(policy.EnvKeep, "EXAMPLE_API_KEY", "Secrets are dropped from the environment, but for these.")
	return p.String(), errors.Join(errs...)
}

var schemePorts = map[string]string{"http": "80", "https": "443", "ssh": "22", "git": "9418"}

// hostOf returns the entry for a URL's host and port, and nothing else of it.
func hostOf(raw string) (string, bool) {
	u, err := url.Parse(strings.TrimPrefix(raw, "sparse+"))
	if err != nil || schemePorts[u.Scheme] == "" {
		return "", false
	}
	// A password with a bare /, ? or # ends the host early, and its first part would pass for one.
	if strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return "", false
	}
	number, err := strconv.ParseUint(cmp.Or(u.Port(), schemePorts[u.Scheme]), 10, 16)
	if err != nil || number == 0 {
		return "", false
	}
	return compose.Host(u.Hostname(), uint16(number), false)
}

// split cuts a list of URLs. It leaves the list whole, for hostOf to refuse or to read as one URL,
// if a cut would fall inside a password.
func split(list, separators string) []string {
	parts := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(separators, r) })
	for _, part := range parts {
		if strings.Contains(part, "@") && !strings.Contains(part, "://") {
			return []string{list}
		}
	}
	return parts
}
