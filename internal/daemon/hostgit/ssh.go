package hostgit

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/internal/text"
)

// sshOptions keep a call from leaving anything open. A connection that it shared with later ones would end with it.
var sshOptions = []string{
	"-a", "-x", "-T", "-o", "ClearAllForwardings=yes", "-o", "ControlMaster=no", "-o", "SendEnv=GIT_PROTOCOL",
}

// ssh returns the user's own ssh, for a host that the baseline does not refuse.
func (e *errand) ssh(a remote.Address, command string) (*exec.Cmd, error) {
	if err := e.checkSSHHosts(a); err != nil {
		return nil, err
	}
	cmd := e.sshWith(append(destination(a), command)...)
	cmd.Env = append(os.Environ(), "GIT_PROTOCOL=version=2") // a push does without, and so does an old server
	return cmd, nil
}

func (e *errand) sshWith(args ...string) *exec.Cmd {
	program := text.Quote(cmp.Or(os.Getenv("GIT_SSH"), "ssh"))
	program = cmp.Or(os.Getenv("GIT_SSH_COMMAND"), e.settings.get("core.sshcommand"), program)
	cmd := exec.Command("/bin/sh", append(append([]string{"-c", program + ` "$@"`, "ssh"}, sshOptions...), args...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

// destination cannot begin with a dash, since no address that parses does.
func destination(a remote.Address) (args []string) {
	if a.Port != 0 {
		args = []string{"-p", strconv.Itoa(int(a.Port))}
	}
	if a.User != "" {
		return append(args, a.User+"@"+a.Host)
	}
	return append(args, a.Host)
}

// checkSSHHosts asks ssh where a name leads, since its settings may make that an alias, or name hosts to jump through.
func (e *errand) checkSSHHosts(a remote.Address) error {
	if len(e.Network.List) == 0 {
		return nil
	}
	const maxJumps = 8
	for hops, i := []remote.Address{a}, 0; i < len(hops); i++ {
		out, err := e.sshWith(append([]string{"-G"}, destination(hops[i])...)...).Output()
		options := map[string]string{}
		for line := range strings.Lines(string(out)) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			options[key] = value
		}
		port, notNumber := strconv.ParseUint(options["port"], 10, 16)
		if err != nil || notNumber != nil || i == maxJumps {
			return refusal("ssh did not tell which host it would reach, so the baseline's rules could not be applied.")
		}
		if err := e.checkNamed(options["hostname"], uint16(port)); err != nil {
			return err
		}
		for jump := range strings.FieldsFuncSeq(options["proxyjump"], func(r rune) bool { return r == ',' }) {
			hop, err := remote.Parse("ssh://" + strings.TrimPrefix(jump, "ssh://"))
			if err != nil {
				return fmt.Errorf("ssh's ProxyJump: %w", err)
			}
			hops = append(hops, hop)
		}
	}
	return nil
}

// connectBySSH passes git's protocol through. The command is fixed, so the sandbox reaches that one repository.
func (e *errand) connectBySSH(a remote.Address) error {
	program := e.settings.get("remote." + e.Remote + "." + strings.ReplaceAll(e.service()[len("git-"):], "-", ""))
	cmd, err := e.ssh(a, cmp.Or(program, e.service())+" "+text.Quote(a.Path))
	if err != nil {
		return err
	}
	cmd.Stdout = os.Stdout
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		defer in.Close()
		_, _ = io.Copy(in, e.in) // if ssh has gone, its status tells
	}()
	return cmd.Run()
}
