package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

// launcher is a command on its way into a sandbox, for run and exec.
type launcher struct {
	*launch.Child
	client    *api.Client
	args, env []string
	as        *identity.User // nil for the caller
	dir       string         // empty for the current folder
	// shown is the command as the user gave it.
	shown []string
	// needs names what will miss a variable.
	needs map[string]string
	// given are the caller's variables that have a value, and dropped those of them that the command lacks.
	given, dropped []string
}

func startLauncher(client *api.Client, args []string, user api.User, changeUser bool) (l *launcher, err error) {
	l = &launcher{client: client, args: args, shown: args, env: os.Environ()}
	if changeUser {
		l.as = new(user.Identity())
		l.env = slices.DeleteFunc(l.env, func(entry string) bool { return strings.HasPrefix(entry, "SUDO_") })
		l.unsetenv("MAIL")
		l.setenv("HOME", user.Home)
		l.setenv("USER", user.Name)
		l.setenv("LOGNAME", user.Name)
	}
	for name, value := range l.variables() {
		if value != "" {
			l.given = append(l.given, name)
		}
	}
	door, err := client.Door()
	if api.NotFound.Is(err) { // a daemon of an earlier release, which has no views
		err = nil
	}
	if err != nil {
		return nil, err
	}
	l.Child, err = launch.Start(l.as, door)
	return l, err
}

func (l *launcher) joinCall() api.JoinMessage {
	return api.JoinMessage{
		PID: l.PID, Mode: api.Launch, Command: secret.MaskArgs(l.shown), Door: l.Door, NoDoor: l.NoDoor,
	}
}

// confineAndRun takes the daemon's answer, and returns the command's status. After an error it is never started.
func (l *launcher) confineAndRun(joined api.Joined) (int, error) {
	if err := l.confine(joined); err != nil {
		l.Abandon()
		return 0, err
	}
	status := l.Run()
	if status == launch.StatusNotFound && joined.Sandbox.View == policy.ViewOwn {
		hintAtHidden(l.args[0], joined.Sandbox.Workspace)
	}
	return status, nil
}

// hintAtHidden is for a program that was not found inside, although it is there outside.
func hintAtHidden(program, workspace string) {
	inScratch := func(dir string) bool { return glob.Within(program, dir) }
	_, err := os.Stat(program)
	if err == nil && !glob.Within(program, workspace) && slices.ContainsFunc([]string{"/tmp", "/var/tmp"}, inScratch) {
		say("the sandbox has temporary folders of its own; to run the real %s, add --allow-read for it",
			text.Line(program))
	}
}

func (l *launcher) confine(joined api.Joined) error {
	if joined.Confinement == nil || joined.Environment == nil {
		return errors.New("agentd's answer holds no confinement")
	}
	sayEach(joined.Warnings)
	l.applyEnvRules(joined.Environment)
	for name, value := range joined.Defaults {
		if l.variables()[name] == "" {
			l.setenv(name, value)
		}
	}
	if len(joined.Sandbox.Credentials) > 0 {
		l.bypassProxies()
	}
	if joined.JavaStore != "" {
		l.trustInJava(joined.JavaStore)
	}
	if joined.GitSettings != "" {
		l.includeInGit(joined.GitSettings)
	}
	l.noteDropped()
	command := launch.Command{Args: l.args, Env: l.env, Dirs: l.folders(joined.Sandbox)}
	listener, err := l.Confine(*joined.Confinement, command)
	if err == nil {
		_, err = l.client.Listener(joined.Sandbox.ID, api.ListenerMessage{PID: l.PID, FD: listener, Dropped: l.dropped})
	}
	return err
}

func (l *launcher) noteDropped() {
	kept := l.variables()
	slices.Sort(l.given)
	for _, name := range l.given {
		if _, has := kept[name]; has {
			continue
		}
		l.dropped = append(l.dropped, name)
		if what := l.needs[name]; what != "" {
			say("%s needs %s, which is dropped; to let the whole sandbox have it, add --allow-env %[2]s", what, name)
		}
	}
}

// folders returns where the command is to start, the best first. Joining a view takes a process out of its current
// folder, which may be one that the view does not have.
func (l *launcher) folders(sandbox api.Sandbox) []string {
	if l.dir != "" {
		return []string{l.dir}
	}
	if sandbox.View != policy.ViewOwn {
		return nil
	}
	cwd, _ := syscall.Getwd() // one that is gone cannot be entered
	return []string{cwd, sandbox.Workspace}
}

// withhold keeps the values of credentials, given by name, out of the sandbox. The policy replaces the variables
// of those names; this finds copies in other variables and in the arguments.
func (l *launcher) withhold(values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		holds := func(s string) bool { return secret.Copied(s, values[name]) }
		if slices.ContainsFunc(l.args, holds) {
			return fmt.Errorf("the command line holds the value of %s, which must stay outside the sandbox; "+
				"put $%[1]s in single quotes, for a shell inside to expand; "+
				"if it is no secret, add --allow-env %[1]s", name)
		}
		if holds(l.variables()["PATH"]) {
			return fmt.Errorf("PATH holds the value of %s, which must stay outside the sandbox; "+
				"if it is no secret, add --allow-env %[1]s", name)
		}
		l.env = slices.DeleteFunc(l.env, holds)
	}
	return nil
}

// bypassProxies keeps clients from sending a credential's local URL to an HTTP proxy.
func (l *launcher) bypassProxies() {
	const local = "127.0.0.1"
	values := l.variables()
	if cmp.Or(values["http_proxy"], values["HTTP_PROXY"], values["all_proxy"], values["ALL_PROXY"]) == "" {
		return
	}
	for _, name := range []string{"no_proxy", "NO_PROXY"} {
		// Clients differ in which they read first, so a new one must not hide the other's hosts.
		hosts := cmp.Or(values[name], values["no_proxy"], values["NO_PROXY"])
		if hosts != "*" && !slices.Contains(strings.Split(hosts, ","), local) {
			hosts = strings.TrimPrefix(hosts+","+local, ",")
		}
		l.setenv(name, hosts)
	}
}

// includeInGit sets the variable by which git hands -c on. Codex would drop GIT_CONFIG_KEY_0, for its name.
func (l *launcher) includeInGit(file string) {
	const name = "GIT_CONFIG_PARAMETERS"
	l.setenv(name, strings.TrimSpace(l.variables()[name]+" "+text.Quote("include.path="+file)))
}

func (l *launcher) unsetenv(name string) {
	l.env = slices.DeleteFunc(l.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

func (l *launcher) setenv(name, value string) {
	l.unsetenv(name)
	l.env = append(l.env, name+"="+value)
}
