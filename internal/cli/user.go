package cli

import (
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/agentd/agentd/internal/api"
)

// otherUser returns the name or uid of the user whom root acts for, or "" for the caller.
func (f *policyFlags) otherUser() (string, error) {
	switch sudo := os.Getenv("SUDO_UID"); {
	case os.Getuid() != 0 && f.user != "":
		return "", usagef("only root may use --user")
	case f.user != "":
		return f.user, nil
	case os.Getuid() == 0 && sudo != "0":
		return sudo, nil
	}
	return "", nil
}

// offlineUser finds the user without the daemon, and so only in /etc/passwd.
func offlineUser(f *policyFlags) (api.User, error) {
	other, err := f.otherUser()
	if err != nil || other == "" {
		return self(), err
	}
	if account, err := user.Lookup(other); err == nil {
		other = account.Uid
	}
	uid, err := strconv.ParseUint(other, 10, 32)
	if err != nil {
		return api.User{}, usagef("there is no user %q in /etc/passwd; give the uid", other)
	}
	return api.User{UID: uint32(uid), Home: accountHome(uint32(uid))}, nil
}

// self describes the caller.
func self() api.User {
	u := api.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Home: os.Getenv("HOME")}
	if !filepath.IsAbs(u.Home) {
		u.Home = accountHome(u.UID)
	}
	return u
}

func accountHome(uid uint32) string {
	if account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		return account.HomeDir
	}
	return ""
}

// accountGroups returns a user's groups, the main one first. A user without an account has the uid for one.
func accountGroups(uid uint32) (groups []int) {
	if account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		others, _ := account.GroupIds() // without /etc/group there is only the main one
		for _, id := range append([]string{account.Gid}, others...) {
			if gid, err := strconv.Atoi(id); err == nil {
				groups = append(groups, gid)
			}
		}
	}
	if groups == nil {
		return []int{int(uid)}
	}
	return groups
}
