// Package doctor finds out what a host can enforce, by trying it.
package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/seccomp"
)

// Status says how a check came out.
type Status string

// The statuses. After a warning everything is still enforced, or refuses to start.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Runner runs a command confined, and returns the id that its sandbox had.
type Runner func(workspace, policyFile string, args []string) (id string, err error)

// Examine runs every check.
func Examine(connect func() (*api.Client, error), run Runner) []Finding {
	client, err := connect()
	var host api.Host
	if err == nil {
		host, err = client.Host()
	}
	if err != nil {
		return append(prerequisites(), failure("daemon", err))
	}
	findings := []Finding{
		{Check: "daemon", Status: OK, Detail: "agentd " + host.Version + " answers on " + api.Socket()},
		{Check: "engine", Status: OK, Detail: fmt.Sprintf("%s, with Landlock ABI %d", host.Engine, host.LandlockABI)},
	}
	tried, err := try(client, run)
	if err != nil {
		tried = []Finding{failure("sandbox", err)}
	}
	return slices.Concat(findings, tried, network(host), gaps(host))
}

// network gives the results of the trials that only the daemon has the rights for.
func network(host api.Host) []Finding {
	firewall := Finding{Check: "firewall", Status: OK, Detail: "an nftables table repeats the address rules"}
	if host.NoNftables != "" {
		firewall = Finding{firewall.Check, Warn, "the network rules hold, but without a second layer: " + host.NoNftables,
			"use a kernel with the modules nf_tables, nft_socket, nft_reject_inet, nft_log and nfnetlink_log"}
	}
	cut := Finding{Check: "cutting", Status: OK, Detail: "an open connection can be cut"}
	if host.NoDestroy != "" {
		cut = Finding{cut.Check, Warn, "open connections cannot be cut, so they outlast a reload that refuses them: " + host.NoDestroy,
			"use a kernel built with CONFIG_INET_DIAG_DESTROY"}
	}
	return []Finding{firewall, cut}
}

// failure splits one of agentd's errors, which end in their fix.
func failure(check string, err error) Finding {
	detail, remedy, _ := strings.Cut(err.Error(), "; ")
	return Finding{check, Fail, detail, remedy}
}

// prerequisites are what can be seen without a daemon.
func prerequisites() []Finding {
	finding := func(check, detail string, err error) Finding {
		if err != nil {
			return failure(check, err)
		}
		return Finding{Check: check, Status: OK, Detail: detail}
	}
	abi, noLandlock := landlock.ABI()
	tree, noCgroups := cgroup.Find("")
	_, noTypes := os.Stat("/sys/kernel/btf/vmlinux")
	if noTypes != nil {
		noTypes = errors.New("the kernel does not describe its types; use one built with CONFIG_DEBUG_INFO_BTF")
	}
	return []Finding{
		finding("landlock", "ABI "+strconv.Itoa(abi), noLandlock),
		finding("seccomp", "a filter can pass calls to a broker", seccomp.Probe()),
		finding("cgroups", "version 2 is mounted at "+tree.Mount(), noCgroups),
		finding("btf", "the kernel describes its types", noTypes),
	}
}

func gaps(host api.Host) (findings []Finding) {
	warn := func(when bool, check, detail, remedy string) {
		if when {
			findings = append(findings, Finding{check, Warn, detail, remedy})
		}
	}
	brokered := host.Engine == "landlock"
	why, remedy, _ := strings.Cut(host.NoLSM, "; ")
	warn(host.NoLSM != "", "speed", "changes to files pass through a broker, because "+why, remedy)
	warn(host.LandlockABI == 0, "layers", "there is no Landlock to repeat the allowlist under grants: none", "add landlock to the list in the lsm= boot parameter")
	warn(brokered && host.LandlockABI < 9, "speed", "Landlock cannot hold Unix sockets here, so the broker makes every connect and sendmsg", "use Linux 7.1 or later")
	warn(brokered && !host.LandlockTracepoints, "speed", "while a sandbox runs, watching for refused reads slows each system call on the host a little", "use Linux 7.3 or later")
	for _, controller := range []string{cgroup.Memory, cgroup.CPU, cgroup.PIDs} {
		warn(!slices.Contains(host.Controllers, controller), "limits", "a policy that needs the "+controller+" controller will not start", "boot with cgroup_enable="+controller)
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	warn(strings.HasPrefix(string(scope), "3"), "tracing", "Yama forbids all tracing, which attach and the broker need", "set kernel.yama.ptrace_scope to 2 or less, and reboot")
	return findings
}

func try(client *api.Client, run Runner) (findings []Finding, err error) {
	s := stage{pid: os.Getpid()}
	if s.dir, err = os.MkdirTemp("", "agentd-doctor-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer server.Close()
	socket, err := net.Listen("unix", s.socket())
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	s.server = server.Addr().String()
	policyFile := filepath.Join(s.dir, "doctor.yaml")
	self, err := os.Executable()
	err = errors.Join(err, os.Mkdir(s.workspace(), 0o700), os.WriteFile(s.secret(), nil, 0o600), os.WriteFile(policyFile, []byte(trialPolicy), 0o600))
	for _, t := range trials {
		err = errors.Join(err, t.try(s))
	}
	if err != nil {
		return nil, fmt.Errorf("a trial fails even unconfined: %w", err)
	}
	id, err := run(s.workspace(), policyFile, []string{self, TrialArgument, s.dir, s.server, strconv.Itoa(s.pid)})
	if err != nil {
		return nil, err
	}
	var refused map[string]bool
	if text, err := os.ReadFile(filepath.Join(s.workspace(), resultsFile)); err != nil || json.Unmarshal(text, &refused) != nil {
		return nil, fmt.Errorf("a confined program could not write to its workspace; see agentctl events --sandbox %s", id)
	}
	events, err := denials(client, id)
	for _, t := range trials {
		f := Finding{Check: t.check, Status: OK, Detail: t.holds + ", and that is recorded"}
		const remedy = "do not rely on agentd here, and report this with the output of uname -a"
		if !refused[t.check] {
			f = Finding{t.check, Fail, "it is not true that " + t.holds, remedy}
		} else if !slices.ContainsFunc(events, func(e audit.Event) bool { return e.Kind == t.kind && e.Op == t.op }) {
			f = Finding{t.check, Fail, t.holds + ", but that is not recorded", remedy}
		}
		findings = append(findings, f)
	}
	return findings, err
}

func denials(client *api.Client, id string) (events []audit.Event, err error) {
	stream, err := client.Events(audit.Filter{Sandbox: id, Denied: true}, false)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for in := json.NewDecoder(stream); in.More(); {
		var e audit.Event
		if err := in.Decode(&e); err != nil {
			return nil, err
		}
		events = append(events, e)
	}
	return events, nil
}
