// Package gitlink is agentctl as git starts it inside a sandbox that has git.allow: as a remote helper, as Git LFS's
// transfer agent, or in place of the program that signs. It holds no secret and judges nothing. Each passes its work
// to the daemon.
package gitlink

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// Handles reports whether a program's name is one of those.
func Handles(program string) bool {
	name := filepath.Base(program)
	return name == api.GitRemoteHelper || name == api.GitTransferAgent || strings.HasPrefix(name, api.GitSigner)
}

// Main returns the exit status.
func Main() int {
	client, err := api.Inside()
	if err == nil {
		switch name := filepath.Base(os.Args[0]); name {
		case api.GitRemoteHelper:
			err = helpRemote(client, os.Args[1:])
		case api.GitTransferAgent:
			err = transferObjects(client)
		default:
			err = sign(client, strings.TrimPrefix(name, api.GitSigner), os.Args[1:])
		}
	}
	if failed, outside := errors.AsType[failure](err); outside {
		fmt.Fprint(os.Stderr, failed.printed)
		return failed.status
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "agentctl:", text.Line(err.Error()))
		return 1
	}
	return 0
}

// failure is a call that was made and has failed.
type failure struct {
	status  int
	printed string
}

func (f failure) Error() string { return strings.TrimSpace(f.printed) }

// finish copies the answer, and passes on what was printed outside.
func finish(stream api.GitStream, out io.Writer) error {
	defer stream.Close()
	if _, err := io.Copy(out, stream); err != nil {
		return err
	}
	status, printed := stream.Outcome()
	if status != 0 {
		return failure{status, printed}
	}
	fmt.Fprint(os.Stderr, printed)
	return nil
}

var uses = map[string]policy.GitUse{
	"connect git-upload-pack\n": policy.GitFetch, "connect git-receive-pack\n": policy.GitPush,
}

// helpRemote speaks gitremote-helpers(7).
func helpRemote(client *api.Client, args []string) error {
	if len(args) != 2 {
		return errors.New("git starts this with a remote's name and its address")
	}
	in := bufio.NewReader(os.Stdin)
	for {
		line, _ := in.ReadString('\n') // at the end it is empty
		switch {
		case line == "capabilities\n":
			fmt.Print("connect\n\n")
		case uses[line] != "":
			stream, err := client.Git(api.GitCall{Use: uses[line], Remote: args[0], URL: args[1]}, in)
			if err != nil {
				return err
			}
			fmt.Println()
			return finish(stream, os.Stdout)
		case strings.TrimSpace(line) == "":
			return nil
		default:
			return fmt.Errorf("git can only fetch and push through agentd, and asks to %s", strings.TrimSpace(line))
		}
	}
}
