package guards

import (
	"errors"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/policy"
)

// MaxAutoloaded is the size of the largest such file that a checkout can restore.
const MaxAutoloaded = 16 << 20

// Objection is why a guard refuses something. If it is empty, the guard's own reason says enough.
type Objection string

func (o Objection) Error() string { return string(o) }

// Judge judges content by a policy.
type Judge struct{ Policy *policy.Policy }

// HostError is the refusal of a new remote's host.
type HostError struct {
	Target   string
	Decision policy.Decision
}

func (HostError) Error() string { return "no rule allows its host" }

// MayReach says why the settings in a git folder cannot be given a remote.
func (j Judge) MayReach(a remote.Address, gitDir string) error {
	if a.Scheme == remote.Local {
		return j.checkLocal(absolute(workTreeOf(gitDir), a.Path))
	}
	target := net.JoinHostPort(strings.ToLower(a.Host), strconv.Itoa(int(a.PortOrUsual())))
	d, err := j.Policy.Target(target)
	if err != nil {
		return errors.New("it has no plain name of a host")
	}
	if d.Allowed || j.Policy.Lookup(strings.ToLower(a.Host)).Allowed { // on another port
		return nil
	}
	return HostError{target, d}
}

func workTreeOf(gitDir string) string {
	if BaseName(gitDir) == ".git" {
		return path.Dir(gitDir)
	}
	return gitDir
}

// dataFormats mean the same with either line end. In a script, a carriage return would be part of a command's name.
var dataFormats = strings.Fields(".code-workspace .iml .json .jsonc .md .mdc .xml .yaml .yml")

// VersionsOf returns what a commit may have at a path for a checkout to write this text there.
func VersionsOf(name string, mode history.Mode, text string) []history.Version {
	versions := history.VersionsOf(mode, []byte(text))
	if slices.Contains(dataFormats, path.Ext(name)) && strings.Contains(text, "\r\n") {
		versions = append(versions, history.VersionsOf(mode, []byte(strings.ReplaceAll(text, "\r\n", "\n")))...)
	}
	return versions
}

// ModeOf returns what git records of a file's permissions.
func ModeOf(permissions uint32) history.Mode {
	if permissions&0o111 != 0 {
		return history.Executable
	}
	return history.File
}
