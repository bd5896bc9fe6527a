package hostgit

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/policy"
)

// Argument has agentd's program make one call. It then runs as the sandbox's user, with no privilege.
const Argument = "agentd-git"

// statusRefused says that what was printed is the reason for a refusal.
const statusRefused = 125

// job is the first line of that process's input. The rest is the sandbox's.
type job struct {
	api.GitCall
	// Dir is the git folder whose settings apply beside the user's own, if there is one.
	Dir       string
	Addresses policy.GitRemote
	Identity  []string
	Network   *policy.Rules
}

// errand is a job under way.
type errand struct {
	job
	settings settings
	in       *bufio.Reader
}

// refusal is a sentence on why a call is not made.
type refusal string

func (r refusal) Error() string { return string(r) }

// Main makes a call, and returns its status.
func Main() int {
	e := errand{in: bufio.NewReader(os.Stdin)}
	line, err := e.in.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &e.job)
	}
	if err == nil {
		err = e.run()
	}
	if why, refused := errors.AsType[refusal](err); refused {
		fmt.Fprintln(os.Stderr, why)
		return statusRefused
	}
	_, saidWhy := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errOtherKey):
		return api.GitOtherKey
	case !saidWhy:
		fmt.Fprintln(os.Stderr, "agentd:", err)
	}
	return 1
}

func (e *errand) run() (err error) {
	if e.settings, err = e.readSettings(); err != nil {
		return err
	}
	if e.Use == policy.GitSign {
		return e.sign()
	}
	address, err := e.chooseAddress()
	if err != nil {
		return err
	}
	a, err := remote.Parse(address)
	switch {
	case err != nil || a.Scheme == remote.Local || a.Scheme == remote.Git:
		return refusal("This remote's address is not one for ssh or https.")
	case e.Object != "":
		return e.transfer(address, a)
	case a.Scheme == remote.SSH:
		return e.connectBySSH(a)
	}
	return e.connectByHTTP(address)
}

// chooseAddress returns the one that git outside would use. The sandbox can only choose among the remote's.
func (e *errand) chooseAddress() (string, error) {
	addresses := e.settings.addressesOf(e.Addresses, e.Use == policy.GitPush)
	asked := func(address string) bool { return remote.WithoutLogin(address) == remote.WithoutLogin(e.URL) }
	i := slices.IndexFunc(addresses, asked)
	switch {
	case e.Object != "":
		return addresses[0], nil
	case i < 0:
		return "", refusal("This is not the address that the remote had at the start.")
	}
	return addresses[i], nil
}

// service returns the name of git's program at the other end.
func (e *errand) service() string {
	if e.Use == policy.GitPush {
		return "git-receive-pack"
	}
	return "git-upload-pack"
}

// checkHost asks the baseline about a host, and about one of its addresses unless that is zero.
func (e *errand) checkHost(host string, addr netip.Addr, port uint16) error {
	target := net.JoinHostPort(host, strconv.Itoa(int(port)))
	rules, err := e.Network.Allowing(target)
	if err != nil {
		return err
	}
	d, err := rules.Target(target)
	if err == nil && d.Allowed && addr.IsValid() {
		d = rules.Host(lowerName(host), addr.Unmap().WithZone(""), false, port)
	}
	if err == nil && !d.Allowed {
		return refusal(fmt.Sprintf("%s refuses %s; only the administrator can change that.", d.Rule.Name, target))
	}
	return err
}

// checkNamed is checkHost for a connection that another program makes, or a proxy. That may know names which are not
// known here.
func (e *errand) checkNamed(host string, port uint16) error {
	var addrs []netip.Addr
	if len(e.Network.List) > 0 {
		addrs, _ = net.DefaultResolver.LookupNetIP(context.Background(), "ip", host)
	}
	for _, addr := range append(addrs, netip.Addr{}) {
		if err := e.checkHost(host, addr, port); err != nil {
			return err
		}
	}
	return nil
}
