package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// object is a JSON object from which keys are taken, so that those left over can be named.
type object struct {
	c      *converter
	prefix string
	keys   map[string]json.RawMessage
}

func (c *converter) parse(text []byte) (*object, error) {
	o := &object{c: c}
	err := json.Unmarshal(text, &o.keys)
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:e.Offset], []byte("\n"))
		return nil, fmt.Errorf("line %d is not valid JSON: %w; "+
			"JSON has no comments, single quotes or commas at the end of a list", line, err)
	}
	if err != nil {
		return nil, errors.New("it is not a JSON object; give the whole settings file")
	}
	c.objects = append(c.objects, o)
	return o, nil
}

func (o *object) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return o.keys[key] != nil })
}

// take removes a key. A value of the wrong type stops the import, since it may be a restriction.
func take[T any](o *object, key, want string) (value T) {
	err := json.Unmarshal(o.keys[key], &value)
	if o.has(key) && err != nil && o.c.err == nil {
		o.c.err = fmt.Errorf("%s%s must be %s; correct it", o.prefix, key, want)
	}
	delete(o.keys, key)
	return value
}

func (o *object) list(key string) []string { return take[[]string](o, key, "a list of strings") }
func (o *object) text(key string) string   { return take[string](o, key, "a string") }

func (o *object) child(name string, keys map[string]json.RawMessage) *object {
	child := &object{o.c, o.prefix + name + ".", keys}
	o.c.objects = append(o.c.objects, child)
	return child
}

func (o *object) object(key string) *object {
	return o.child(key, take[map[string]json.RawMessage](o, key, "an object"))
}

func (o *object) objects(key string) (list []*object) {
	for i, keys := range take[[]map[string]json.RawMessage](o, key, "a list of objects") {
		list = append(list, o.child(fmt.Sprintf("%s[%d]", key, i), keys))
	}
	return list
}

// unmatched says why keys that the other tools document have no counterpart.
var unmatched = []struct{ keys, why string }{
	{"excludedCommands allowUnsandboxedCommands", "the whole process tree is confined, and no command can leave it"},
	{"enabled failIfUnavailable disabled", "agentd always confines, or does not start the command"},
	{"autoAllowBashIfSandboxed defaultMode disableBypassPermissionsMode", "it is about the agent's own prompts"},
	{"enableWeakerNestedSandbox enableWeakerNetworkIsolation", "agentd has no weaker mode"},
	{"allowAppleEvents allowMachLookup windows", "it is for another operating system"},
	{"ripgrep mandatoryDenySearchDepth seccomp bwrapPath socatPath git",
		"it sets up machinery that agentd does not use"},
	{"httpProxyPort socksProxyPort mitmProxy tlsTerminate parentProxy",
		"agentd needs no proxy, so one of yours no longer sees or filters the traffic"},
	{"ignoreViolations", "write quiet: true on a rule to keep its denials out of summaries"},
	{"allowPty", "terminals always work"},
	{"allowLocalBinding", "servers inside always work"},
	{"strictAllowlist", "an unlisted host is always refused"},
	{"allowAllUnixSockets", "list each socket in sockets.allow"},
	{"allowAllDomains", `list each host in network.allow, or "*"`},
	{"allowGitConfig", "git's settings are protected; files.except can lift that"},
	{"allowManagedReadPathsOnly allowManagedDomainsOnly", "what users must not lift belongs in the daemon's baseline"},
	{"extract onExtractNoMatch decode maskClaims maskDuplicates injectHosts allowPlaintextInject awsPairs sigv4",
		"no credential is masked or injected"},
	{"$schema model env hooks statusLine apiKeyHelper enabledPlugins", "it is not about the sandbox"},
}

// nameLeftovers names every key that nothing took, and never its value.
func (c *converter) nameLeftovers() {
	for _, o := range c.objects {
		for _, key := range slices.Sorted(maps.Keys(o.keys)) {
			why := "it is not a sandbox setting that agentd knows"
			for _, u := range unmatched {
				if slices.Contains(strings.Fields(u.keys), key) {
					why = u.why
				}
			}
			c.remark(dropped, o.prefix+key, why)
		}
	}
}
