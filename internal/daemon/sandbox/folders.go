package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/policy"
)

// A sandbox may need folders of its own: for $PRIVATE, for settings without their secrets, for certificates. On the
// host they lie in the state folder. A container does not have that, so there its user makes them in a temporary
// folder.

// ownership is that of a folder or a file in the state folder.
type ownership struct {
	uid, gid uint32
	mode     fs.FileMode
}

func (o ownership) apply(path string) error {
	return errors.Join(os.Chown(path, int(o.uid), int(o.gid)), os.Chmod(path, o.mode))
}

// makeFolder makes one of them, given its path on the host, and returns its path for the sandbox.
func (s *Sandbox) makeFolder(onHost string, o ownership) (string, error) {
	if s.spaces == nil {
		if err := os.Mkdir(onHost, 0o700); err != nil {
			return "", err
		}
		return onHost, o.apply(onHost)
	}
	top := &s.record.Container.Folder
	if *top == "" {
		made, err := userfs.Do(s.life.alive, s.files, func() (string, error) { return makeTemporary(s.record.ID) })
		if err != nil {
			return "", err
		}
		*top = made
	}
	dir := filepath.Join(*top, filepath.Base(filepath.Dir(onHost)))
	return userfs.Do(s.life.alive, s.files, func() (string, error) { return dir, os.Mkdir(dir, 0o700) })
}

func makeTemporary(id string) (string, error) {
	for _, parent := range []string{"/tmp", "/dev/shm"} {
		dir := filepath.Join(parent, "agentd-"+id)
		if err := os.Mkdir(dir, 0o700); err == nil {
			return dir, nil
		}
	}
	return "", api.BadPolicy.Errorf("the sandbox needs a folder of its own, and its user can write to neither " +
		"/tmp nor /dev/shm; mount a tmpfs on one of them")
}

// writeFile makes a file in one of them.
func (s *Sandbox) writeFile(path string, content []byte, o ownership) error {
	if s.spaces == nil {
		return errors.Join(os.WriteFile(path, content, 0o400), o.apply(path))
	}
	_, err := userfs.Do(s.life.alive, s.files, func() (int, error) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400) // the folder is the user's
		if err != nil {
			return 0, err
		}
		written, err := file.Write(content)
		return written, errors.Join(err, file.Close())
	})
	return err
}

// temporaryVariables lead tools to a temporary folder. Claude Code heeds only its own.
var temporaryVariables = []string{"TMPDIR", "CLAUDE_CODE_TMPDIR"}

// placeTemporary gives the commands in a container a temporary folder. In /tmp itself, tools would meet what they have
// left under a fixed name in an earlier run, which is refused. It follows the binding, so that it is not older itself.
func (s *Sandbox) placeTemporary(first *candidate) {
	dir := "/tmp/agentd-" + s.record.ID + ".tmp"
	if s.record.Container.ID == "" || first.mode != api.Launch || !s.policy().File(policy.Write, dir).Allowed {
		return
	}
	_, err := userfs.Do(s.life.alive, s.files, func() (bool, error) { return true, os.Mkdir(dir, 0o700) })
	if err == nil { // or /tmp is of no use to them either
		s.record.Container.Temporary = dir
	}
}

// temporaryDefaults returns the variables for a command that has none of those names.
func (s *Sandbox) temporaryDefaults() map[string]string {
	defaults := map[string]string{}
	for _, name := range temporaryVariables {
		if dir := s.record.Container.Temporary; dir != "" {
			defaults[name] = dir
		}
	}
	return defaults
}

// makePrivate returns what the policy calls $PRIVATE.
func (s *Sandbox) makePrivate() (string, error) {
	user := s.record.User
	dir, err := s.makeFolder(s.m.folder.Private(s.record.ID), ownership{user.UID, user.GID, 0o700})
	if err != nil {
		return "", err
	}
	_, err = userfs.Do(s.life.alive, s.files, func() (fs.FileInfo, error) { return os.Stat(dir) })
	if _, unreachable := errors.AsType[*fs.PathError](err); unreachable {
		return "", fmt.Errorf("the policy needs a private folder, but users cannot enter %s; "+
			"give it and the folders above it mode 755", s.m.folder.Dir)
	}
	return dir, err
}
