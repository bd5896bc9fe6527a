package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/spelling"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// site gathers what the policy's paths are relative to. What the request leaves out is taken from
// the process.
func (s *Sandbox) site(first *newcomer, r api.CreateRequest, private bool) (site policy.Site, err error) {
	site = policy.Site{
		Workspace: r.Workspace, Home: r.Home, AccountHome: first.user.Home, UID: s.User.UID,
		Env: r.Env, Client: r.Client, Socket: api.OwnSocket(s.ID), Internal: s.m.state.internal(),
	}
	if site.Workspace == "" {
		if site.Workspace, err = os.Readlink(proc.Path(first.PID, "cwd")); err != nil {
			return site, api.BadRequest.Errorf("cannot tell which folder process %d is in; name the workspace", first.PID)
		}
	}
	if site.Env == nil {
		site.Env = policy.SiteVariables(first.environ)
	}
	if i := slices.IndexFunc(first.environ, func(v string) bool { return strings.HasPrefix(v, "HOME=/") }); i >= 0 && site.Home == "" {
		site.Home = strings.TrimPrefix(first.environ[i], "HOME=")
	}
	site.Home = cmp.Or(site.Home, site.AccountHome)
	site.AccountHome = cmp.Or(site.AccountHome, site.Home)
	for _, path := range []string{site.Workspace, cmp.Or(site.Home, "/"), cmp.Or(site.Client, "/")} {
		if !filepath.IsAbs(path) {
			return site, api.BadRequest.Errorf("%q must be an absolute path", path)
		}
	}
	if !first.Alive() {
		return site, api.BadRequest.Errorf("process %d has ended", first.PID)
	}
	if s.User.Home = site.Home; private {
		site.Private = s.m.state.private(s.ID)
		err = errors.Join(os.Mkdir(site.Private, 0o700), os.Chown(site.Private, int(s.User.UID), int(s.User.GID)))
		var reached error
		if err = errors.Join(err, s.asUser(func() { _, reached = os.Stat(site.Private) })); err == nil && reached != nil {
			err = fmt.Errorf("the policy needs a private folder, but users cannot enter %s; give it and the folders above it mode 755", s.m.state.dir)
		}
	}
	return site, err
}

func checkWorkspace(dir string) (string, error) {
	if info, err := os.Stat(dir); err != nil {
		return "", fmt.Errorf("the workspace %s: %w; check --workspace", dir, errors.Unwrap(err))
	} else if !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder; check --workspace", dir)
	}
	return glob.Resolve(dir), nil
}

// checkSpellings refuses a change of the rules that another spelling of a name could pass. If the rules in force
// have that fault already, as after a new mount, it must still be possible to take a grant back.
func (s *Sandbox) checkSpellings(next *policy.Policy) error {
	if _, err := bpf.LoadInspector(); err != nil {
		return err
	}
	old := s.policy()
	var before, after error
	err := s.asUser(func() {
		if after = spelling.Check(next); after != nil {
			before = spelling.Check(old)
		}
	})
	if err == nil && after != nil && before == nil {
		return api.BadPolicy.Errorf("%v", after)
	}
	return err
}

// LookupUser finds an account by name or uid. A uid with no account is a user all the same.
func LookupUser(name string) (api.User, error) {
	number, notNumber := strconv.ParseUint(name, 10, 31)
	account, err := user.Lookup(name)
	if notNumber == nil {
		account, err = user.LookupId(name)
	}
	if err != nil && notNumber != nil {
		return api.User{}, api.NotFound.Errorf("there is no user %q", name)
	} else if err != nil {
		return api.User{Name: name, UID: uint32(number), GID: uint32(number), Groups: []uint32{}}, nil
	}
	id := func(s string) uint32 {
		n, _ := strconv.ParseUint(s, 10, 32) // on Linux these are numbers
		return uint32(n)
	}
	u := api.User{Name: account.Username, UID: id(account.Uid), GID: id(account.Gid), Home: account.HomeDir}
	groups, err := account.GroupIds()
	for _, g := range groups {
		u.Groups = append(u.Groups, id(g))
	}
	return u, err
}

// userOf returns the identity that a process has, which need not be its account's.
func userOf(status proc.Status) api.User {
	u := api.User{UID: status.IDs("Uid")[0], GID: status.IDs("Gid")[0], Groups: status.IDs("Groups")}
	u.Name = strconv.FormatUint(uint64(u.UID), 10)
	if account, err := user.LookupId(u.Name); err == nil {
		u.Name, u.Home = account.Username, account.HomeDir
	}
	return u
}
