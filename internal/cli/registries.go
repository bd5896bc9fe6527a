package cli

import (
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/policy"
)

// findLogins reads the logins for package registries in the settings of the sandbox's user, and what their tools trust.
func (l *launcher) findLogins(spec *policy.Spec, user api.User) (found logins.Found, err error) {
	if !spec.AllowsHosts() {
		return found, nil
	}
	err = actorFor(user)(func() {
		found = logins.User{Home: user.Home, Env: l.variables()}.Find()
		for i, login := range found.Logins { // rules judge where a link leads
			found.Logins[i].NamedIn, found.Logins[i].KeptIn = resolved(login.NamedIn), resolved(login.KeptIn)
		}
	})
	return found, err
}

func resolved(file string) string {
	if file == "" {
		return ""
	}
	return glob.Resolve(file)
}

// applyEnvRules keeps the addresses in a registry's variable that is dropped for the password in them.
func (l *launcher) applyEnvRules(rules *policy.Rules) {
	values := l.variables()
	kept, dropped := rules.Environ(l.env)
	addresses := false
	for _, name := range dropped {
		if bare, ok := logins.BareAddresses(name, values[name]); ok {
			l.setenv(name, bare)
			addresses = true
		}
	}
	if addresses {
		kept, _ = rules.Environ(l.env)
	}
	l.env = kept
}

// trustInJava has Maven and Gradle trust a store of certificates. JAVA_TOOL_OPTIONS would reach every Java
// program, but each would then say so on stderr.
func (l *launcher) trustInJava(store string) {
	values := l.variables()
	for _, name := range []string{"MAVEN_OPTS", "GRADLE_OPTS"} {
		l.setenv(name, strings.TrimSpace(values[name]+" -D"+logins.TrustStore+"="+store))
	}
}

func (l *launcher) variables() map[string]string {
	values := map[string]string{}
	for _, entry := range l.env {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return values
}
