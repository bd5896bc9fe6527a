package sink

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
)

func TestOCSF(t *testing.T) {
	for event, wants := range map[string][]string{
		"file read deny /a/b": {
			`{"category_uid":1,"class_uid":1001,"activity_id":2,"type_uid":100102,` +
				`"time":1800000000123,"severity_id":3,"action_id":2,"disposition_id":2,`,
			`"file":{"type_id":0,"name":"b","path":"/a/b"}`, `"device":{"type_id":0,"hostname":"ci-7"}`,
			`"actor":{"process":{"pid":7,`, `"session":{"uid":"k3"}`, `"sequence":1,`,
		},
		"file chmod allow /a": {
			`"activity_id":99,"activity_name":"chmod","type_uid":100199`,
			`"severity_id":1,"action_id":1,"disposition_id":1,`,
		},
		"exec exec allow /bin/ls": {
			`"type_uid":100701`, `"process":{"pid":7,"cmd_line":"more","file":{"type_id":0,"name":"ls"`,
		},
		"syscall call deny ptrace": {
			`"type_uid":100304`, `"kernel":{"type_id":2,"name":"ptrace"}`,
		},
		"net connect deny a.test:443": {
			`"category_uid":4,`, `"type_uid":400101`, `"dst_endpoint":{"hostname":"a.test","port":443}`,
		},
		"net send deny [2001:db8::1]:53": {
			`"type_uid":400106`, `"dst_endpoint":{"ip":"2001:db8::1","port":53}`,
		},
		"net accept deny 2001:db8::1": {
			`"src_endpoint":{"ip":"2001:db8::1"},"dst_endpoint":{"hostname":"ci-7"}`,
		},
		"socket connect deny @bus": {
			`"type_uid":400101`, `"dst_endpoint":{"name":"@bus"}`,
		},
		"dns lookup would_deny a.test": {
			`"type_uid":400301`, `"query":{"hostname":"a.test"}`,
			`"severity_id":2,"action_id":3,"disposition_id":17,`,
		},
		"daemon stop info ": {
			`"type_uid":600204`, `"app":{"name":"agentd"`,
		},
		"limit memory deny 4GiB": {
			`{"category_uid":0,"class_uid":0,"activity_id":99,"activity_name":"memory","type_uid":99,`,
			`"target":"4GiB"`,
		},
	} {
		f := strings.Split(event, " ")
		r := recordOf(audit.Facts{
			Kind: audit.Kind(f[0]), Op: f[1], Verdict: audit.Verdict(f[2]), Target: f[3], Detail: "more",
			Sandbox: audit.Sandbox{ID: "k3"}, Process: audit.Actor{PID: 7, Exe: "/bin/sh"},
		}, 1)
		for _, want := range wants {
			if got := string(asOCSF(&r)); !strings.Contains(got, want) {
				t.Errorf("%s: no %s in %s", event, want, got)
			}
		}
	}
}

func TestEveryFormatSaysWhoseJobItWasAndWhere(t *testing.T) {
	labels, err := audit.ParseLabels([]string{"job=42", "ci.repo=a=b"})
	must(t, err)
	owner := audit.Sandbox{ID: "k3", UID: 1000, User: "dev", Container: "c0ffee", Labels: labels}
	for facts, wants := range map[audit.Facts][]string{
		{Kind: audit.Net, Op: audit.OpConnect, Target: "a.test:443", Detail: "192.0.2.1"}: {
			`"dst_endpoint":{"ip":"192.0.2.1","hostname":"a.test","port":443}`, `"user":{"uid":"1000","name":"dev"}`,
			`"security_control","container"],"labels":["ci.repo=a=b","job=42"]`, `"container":{"uid":"c0ffee"}`,
			"\nAGENTD_SANDBOX_USER=dev\nAGENTD_SANDBOX_CONTAINER=c0ffee\n",
			"\nAGENTD_LABEL=ci.repo=a=b\nAGENTD_LABEL=job=42\n",
			"{agentd.sandbox.user {dev }}", "{agentd.sandbox.labels.ci.repo {a=b }}", "{container.id {c0ffee }}",
			"{network.peer.address {192.0.2.1 }} {server.address {a.test }}",
		},
		{Kind: audit.DNS, Op: "lookup", Target: "a.test", Detail: "b.test. 192.0.2.1 2001:db8::1"}: {
			`"answers":[{"rdata":"192.0.2.1"},{"rdata":"2001:db8::1"}]`, "{dns.question.name {a.test }}",
		},
		{Kind: audit.Lifecycle, Op: audit.OpEnd, Cause: audit.CauseExit, Status: audit.Status{Known: true}}: {
			`"cause":"exit","status":0,`, "\nAGENTD_CAUSE=exit\nAGENTD_STATUS=0\n", "{agentd.status { 0}}",
			"sandbox end exit, status 0\n",
		},
	} {
		facts.Sandbox = owner
		r := recordOf(facts, 1)
		got := fmt.Sprintf("%s%v", (&journald{format: asOCSF}).appendEntry(nil, &r), attributesOf(&r))
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in %s", want, got)
			}
		}
	}
}

func TestShortenedRecordsFitAndStayJSON(t *testing.T) {
	long := strings.Repeat("\x01é\"", 4096)
	value := strings.Repeat("v", 240)
	labels, err := audit.NewLabels(map[string]string{"a": value, "b": value, "c": value, "d": value})
	must(t, err)
	for _, kind := range audit.Kinds {
		r := recordOf(audit.Facts{
			Kind: kind, Op: "read", Verdict: audit.Deny, Target: long, Detail: long, Rule: long, Reason: long,
			List: "files.no_delete", Role: "baseline", Cause: "redirects_path", Action: audit.ExtendedAttribute,
			From: long, To: long, Request: audit.Request{ID: "abcd2345", State: audit.WaitingForRoot},
			Sandbox: audit.Sandbox{
				ID: "k3f9x2", Name: strings.Repeat("n", 64), User: strings.Repeat("u", 32),
				Container: strings.Repeat("c", 64), Labels: labels,
			},
			Process: audit.Actor{PID: 7, PPID: 6, Exe: long},
		}, 1)
		r.Sources, r.Settles = []audit.Source{{Name: long}}, slices.Repeat([]string{"abcd2345"}, 1000)
		r.Host, r.Prev = strings.Repeat("h", 64), r.digest()
		for _, f := range []format{asLogged, asOCSF} {
			_, message, _ := strings.Cut(string((&syslog{format: f, size: minSize}).appendFrame(nil, &r)), " ")
			body := message[strings.IndexByte(message, '{'):]
			if len(message) > minSize || !json.Valid([]byte(body)) ||
				!strings.Contains(body, `"verdict":"deny"`) || strings.Count(body, r.digest()) != 2 {
				t.Errorf("%d bytes: %s", len(message), message)
			}
			if roomy := f.fit(&r, 8000); len(roomy) > 8000 || !strings.Contains(string(roomy), `"d":"`+value) {
				t.Errorf("there was room for the labels: %s", roomy)
			}
		}
	}
}
