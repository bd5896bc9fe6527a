package rig

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// User is an account with a fresh home folder.
type User struct {
	UID             int
	Home, Workspace string
	Env             []string

	rig *Rig
}

// NewUser returns a user with an empty workspace in an empty home folder. Each call makes another
// home, so that tests can run side by side.
func (r *Rig) NewUser(uid int) (*User, error) {
	home, err := os.MkdirTemp(r.Root, "home-")
	if err != nil {
		return nil, err
	}
	u := &User{UID: uid, Home: home, Workspace: filepath.Join(home, "project"), rig: r}
	search := r.Bin + ":/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
	u.Env = []string{
		"PATH=" + search, "HOME=" + home, "LANG=C", "AGENTD_SOCKET=" + r.Daemon.Socket,
		"SSL_CERT_FILE=" + r.World.CertFile,
	}
	if uid == 0 { // who may start a daemon
		u.Env = append(u.Env, raceVariable+"="+r.raceOptions())
	}
	return u, errors.Join(os.Mkdir(u.Workspace, 0o755), os.Chown(u.Workspace, uid, uid), os.Chown(home, uid, uid))
}

// Command returns a command that runs as the user, in the workspace, in a session of its own.
func (u *User) Command(name string, args ...string) *exec.Cmd {
	if _, err := os.Stat(filepath.Join(u.rig.Bin, name)); err == nil && filepath.Base(name) == name {
		name = filepath.Join(u.rig.Bin, name)
	} else if _, err := os.Stat("/usr/bin/" + name); err == nil { // root's own PATH may lead where the user cannot go
		name = "/usr/bin/" + name
	}
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = u.Workspace, append([]string{}, u.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Credential: &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.UID)},
	}
	return cmd
}
