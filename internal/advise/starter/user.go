package starter

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/settings"
)

const toolTimeout = 15 * time.Second

// passed are the variables, in upper case, that choose a registry or find a tool and its settings.
// Others, such as NODE_OPTIONS and PYTHONPATH, could load code.
var passed = strings.Fields(`
	XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_DATA_HOME PYENV_ROOT PYENV_VERSION ASDF_DIR ASDF_DATA_DIR VOLTA_HOME
	MISE_DATA_DIR GOENV GOPROXY GOSUMDB PIP_CONFIG_FILE PIP_INDEX_URL PIP_EXTRA_INDEX_URL
	UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_DEFAULT_INDEX GRADLE_USER_HOME CARGO_HOME CARGO_REGISTRIES_*_INDEX
	NPM_CONFIG_REGISTRY NPM_CONFIG_@*:REGISTRY NPM_CONFIG_USERCONFIG NPM_CONFIG_GLOBALCONFIG NPM_CONFIG_PREFIX`)

// pathVariables match those of them that hold paths.
var pathVariables = strings.Fields("*HOME *DIR *DIRS *ROOT *ENV *FILE *CONFIG *PREFIX")

// offline keeps the tools from fetching or writing anything.
var offline = strings.Fields(`
	GOTOOLCHAIN=local npm_config_update_notifier=false npm_config_logs_max=0 COREPACK_ENABLE_NETWORK=0
	PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1 COLUMNS=1000 GH_NO_UPDATE_NOTIFIER=1`)

// user is the user's environment without anything that the workspace supplies.
type user struct {
	workspace, home string
	search          []string
	env             map[string]string
	// as is nil for the caller.
	as *identity.User
}

func (u *user) withRights(do func()) error {
	if u.as == nil {
		do()
		return nil
	}
	return u.as.Do(do)
}

func (u *user) readFile(name string) (text []byte, err error) {
	if failure := u.withRights(func() { text, err = settings.Read(name) }); failure != nil {
		return nil, failure
	}
	return text, err
}

func newUser(dir, home string, environ []string) *user {
	u := &user{home: home, env: map[string]string{}}
	// The whole repository counts. A folder that holds the home folder is no clone, but the user's own.
	dir, home = glob.Resolve(dir), glob.Resolve(home)
	for at := dir; at != "/" && !glob.Within(home, at); at = path.Dir(at) {
		if _, err := os.Lstat(at + "/.git"); err == nil || at == dir {
			u.workspace = at
		}
	}
	// npm hands its scripts the project's settings as variables.
	underNPM := slices.ContainsFunc(environ, func(entry string) bool {
		return strings.HasPrefix(entry, "npm_config_local_prefix=")
	})
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		isPath := sensitive.MatchesAny(pathVariables, upper)
		switch {
		case name == "PATH":
			u.search = slices.DeleteFunc(filepath.SplitList(value), u.untrusted)
		case underNPM && strings.HasPrefix(upper, "NPM_"):
		case isPath && value != "off" && slices.ContainsFunc(filepath.SplitList(value), u.untrusted):
		case sensitive.MatchesAny(passed, upper):
			u.env[name] = value
		}
	}
	return u
}

// untrusted reports whether a path is relative, lies in the workspace or leads there.
func (u *user) untrusted(name string) bool {
	if !path.IsAbs(name) {
		return true
	}
	for at := path.Clean(name); at != "/"; at = path.Dir(at) {
		if glob.Within(glob.Resolve(at), u.workspace) {
			return true
		}
	}
	return false
}

func (u *user) configDir() string { return cmp.Or(u.env["XDG_CONFIG_HOME"], u.home+"/.config") }

// checkFiles refuses settings files that are links into the workspace.
func (u *user) checkFiles(names ...string) error {
	if i := slices.IndexFunc(names, u.untrusted); i >= 0 {
		return fmt.Errorf("%s leads into the workspace, and was not read", names[i])
	}
	return nil
}

// find returns the first of the programs that is installed outside the workspace, unless one of the files with
// its settings leads into that.
func (u *user) find(programs []string, files ...string) (string, error) {
	for _, program := range programs {
		for _, dir := range u.search {
			if found, err := exec.LookPath(path.Join(dir, program)); err == nil && !u.untrusted(found) {
				return found, u.checkFiles(files...)
			}
		}
	}
	return "", fmt.Errorf("%s is not on the PATH outside the workspace", programs[0])
}

// ask runs a tool in the root folder, where it finds no project. Its complaints are dropped, since
// they may quote a password.
func (u *user) ask(program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.as.Credential()}
	cmd.Env = append([]string{"HOME=" + u.home, "PATH=" + strings.Join(u.search, ":")}, offline...)
	for name, value := range u.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.Output()
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
		return nil, fmt.Errorf("`%s %s` failed (%w)", path.Base(program), strings.Join(args, " "), err)
	}
	return out, nil
}
