//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/advise/report"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
	"github.com/agentd/agentd/test/manual"
)

func TestReportHasTheTreeOfCommands(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	const script = `sh -c 'curl -s http://ok.test/; cat ../notes.txt; true'; curl -s http://no.test/; exit 7`
	c.Plain("cat ../notes.txt; curl -sf http://no.test/")
	c.Do(c.Confined("", "set +e; "+script, "--allow-host", "ok.test"))

	var whole report.JSON
	c.Must(json.Unmarshal([]byte(c.OK(c.Ctl("report", c.Sandbox, "--format", "json"))), &whole))
	sandbox := whole.Sandboxes[0]
	var got []string
	for _, command := range sandbox.Commands {
		words := []string{strings.Fields(command.Command)[0], fmt.Sprint(command.Parent)}
		for _, use := range slices.Concat(command.Connected, command.Refused) {
			words = append(words, use.Op, use.Target)
		}
		got = append(got, strings.Join(words, " "))
	}
	want := []string{"sh 0", "sh 1", "curl 2 connect ok.test:80", "cat 2 read " + c.Home + "/notes.txt",
		"curl 1 lookup no.test"}
	if !slices.Equal(got, want) || sandbox.Status.Code != 7 || sandbox.User == "" {
		t.Errorf("got %q, want %q, in %+v", got, want, sandbox)
	}
	page := c.OK(c.Ctl("report", c.Sandbox))
	wantText(c, page, "End: exit, status 7.", "\n    - curl -s http://ok.test/ (pid ",
		"\n      - allowed: connect ok.test:80\n")

	// A copy gives the same, also through a pipe, and with no daemon to ask.
	events := c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--json"))
	c.Env = append(c.Env, "AGENTD_SOCKET="+c.Workspace+"/none.sock")
	piped := c.Ctl("report", c.Sandbox, "--file", "-")
	piped.Stdin = strings.NewReader(events + events)
	if again := c.OK(piped); again != page {
		t.Errorf("the daemon's log gave\n%sand its copy\n%s", page, again)
	}
	torn := c.Do(c.Ctl("events", "--json", "--file", c.Write("torn.jsonl", "{\"v\":1,\"se\n"+events)))
	if torn.Status != 1 || torn.Out != events || !strings.Contains(torn.Err, "torn.jsonl:1: the line is not") {
		t.Errorf("a file with a torn line gave %+v", torn)
	}
}

// documentedCollector runs the manual's pipeline, with its own address and folder.
func documentedCollector(t *testing.T, c *harness.Case) *sinkReceiver {
	r, _ := newSinkReceiver(c)
	text := strings.NewReplacer("0.0.0.0:4318", r.address, "/etc/otelcol", c.Workspace, "/var/log", c.Workspace).
		Replace(manual.Examples(t, manual.Collector)[0].Text)
	var config struct {
		Receivers, Exporters map[string]map[string]any
		Service              struct {
			Pipelines map[string]struct{ Receivers, Exporters []string }
		}
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true) // nothing in it goes untried
	c.Must(decoder.Decode(&config))
	logs := config.Service.Pipelines["logs"]
	if !slices.Equal(slices.Concat(logs.Receivers, logs.Exporters), []string{"otlp", "file"}) {
		c.Fatalf("the tests' collector cannot run %+v", logs)
	}
	r.command = []string{rig.Built("collector")}
	for _, section := range []map[string]any{config.Receivers["otlp"], config.Exporters["file"]} {
		asJSON, err := json.Marshal(section)
		c.Must(err)
		r.command = append(r.command, string(asJSON))
	}
	return r
}

func TestCollectorSaysWhichJobsContactedAName(t *testing.T) {
	s := newShipper(t)
	collector := documentedCollector(t, s.Case)
	collector.start()
	s.configure("type: otlp, address: 'https://" + collector.address + "', " + sinkTLS +
		", filter: {verdicts: [deny, would_deny, info], kinds: [net, dns, exec]}")
	for host, jobs := range map[string]map[string]string{
		"ci-1": {"41": "curl -s http://ok.test/; touch made", "42": "echo ok.test"},
		"ci-2": {"43": "curl -s http://ok.test/; ! cat ../notes.txt"},
	} {
		d := harness.OwnDaemon(t)
		agentd := d.Program
		d.Program = s.Write(host, fmt.Sprintf(`#!/bin/sh
exec unshare --uts sh -ec 'echo %s >/proc/sys/kernel/hostname; exec "$0" "$@"' %s "$@"`, host, agentd))
		s.Must(os.Chmod(d.Program, 0o755))
		s.Must(d.Start("--config", s.Workspace+"/agentd.yaml"))
		d.Program = agentd
		s.Use(d)
		for job, script := range jobs {
			s.Allowed("", script, "--allow-host", "ok.test", "--label", "job="+job)
		}
		d.Stop(syscall.SIGTERM) // which waits for the sink
	}

	folder := s.Workspace + "/agentd"
	s.Must(os.Chmod(folder, 0o755))
	s.Must(os.Chmod(folder+"/fleet.json", 0o644))
	var got []string
	question := []string{"events", "--file", folder, "--kind", "net", "--grep", "ok.test"}
	for _, e := range harness.Rows[audit.Event](s.Case, question...) {
		got = append(got, e.Host+" "+e.Sandbox.Labels.String())
	}
	slices.Sort(got)
	if !slices.Equal(got, []string{"ci-1 job=41", "ci-2 job=43"}) {
		t.Errorf("ok.test was contacted by %q", got)
	}
	wantText(s.Case, s.OK(s.Ctl("events", "--file", folder, "--denied")), " ci-2 ", "notes.txt", " with job=43")
	wantText(s.Case, s.OK(s.Ctl("report", "--file", folder, "--label", "job=41")),
		" on ci-1 ", "End: exit, status 0.", "allowed: connect ok.test:80", "Files changed: 0.")
	wantText(s.Case, s.OK(s.Ctl("report", "--file", folder)), "3 sandboxes")
}
