package sink

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path"
	"strconv"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/version"
	"github.com/agentd/agentd/policy"
)

const ocsfVersion = "1.5.0"

// ocsfClass is a class's uid. Its thousands are its category's.
type ocsfClass int

const (
	baseEvent       ocsfClass = 0
	fileActivity    ocsfClass = 1001
	kernelActivity  ocsfClass = 1003
	processActivity ocsfClass = 1007
	networkActivity ocsfClass = 4001
	dnsActivity     ocsfClass = 4003
	appLifecycle    ocsfClass = 6002
)

// The activities of the classes that have several, by op. Those of the network are Open, Reset and Traffic.
var (
	appActivities     = map[string]int{audit.OpStart: 3, audit.OpStop: 4}
	fileActivities    = map[string]int{"read": 2, "write": 3, "delete": 4}
	networkActivities = map[string]int{audit.OpConnect: 1, audit.OpAccept: 1, audit.OpCut: 3, audit.OpSend: 6}
)

// Every enumeration of the schema has these.
const (
	unknownID = 0
	otherID   = 99
)

// These are the parts of the schema that agentd fills.
type (
	ocsfEvent struct {
		Category     int          `json:"category_uid"`
		Class        ocsfClass    `json:"class_uid"`
		Activity     int          `json:"activity_id"`
		ActivityName string       `json:"activity_name,omitempty"`
		Type         int          `json:"type_uid"`
		Time         int64        `json:"time"`
		Severity     int          `json:"severity_id"`
		Action       int          `json:"action_id"`
		Disposition  int          `json:"disposition_id"`
		Count        uint64       `json:"count"`
		Message      string       `json:"message,omitempty"`
		Metadata     ocsfMetadata `json:"metadata"`
		Device       ocsfDevice   `json:"device"`
		Actor        ocsfActor    `json:"actor"`
		Policy       ocsfNamed    `json:"policy,omitzero"`
		File         ocsfFile     `json:"file,omitzero"`
		Process      ocsfProcess  `json:"process,omitzero"`
		Kernel       ocsfFile     `json:"kernel,omitzero"`
		Source       ocsfEndpoint `json:"src_endpoint,omitzero"`
		Destination  ocsfEndpoint `json:"dst_endpoint,omitzero"`
		Query        ocsfEndpoint `json:"query,omitzero"`
		Answers      []ocsfAnswer `json:"answers,omitempty"`
		App          ocsfProduct  `json:"app,omitzero"`
		Unmapped     ocsfUnmapped `json:"unmapped"`
	}
	ocsfMetadata struct {
		Version  string      `json:"version"`
		Product  ocsfProduct `json:"product"`
		Profiles []string    `json:"profiles"`
		Labels   []string    `json:"labels,omitempty"`
		Sequence uint64      `json:"sequence"`
		UID      string      `json:"uid"`
		Code     string      `json:"event_code"`
	}
	ocsfProduct struct {
		Name    string `json:"name"`
		Vendor  string `json:"vendor_name"`
		Version string `json:"version"`
	}
	ocsfDevice struct {
		Type      int       `json:"type_id"`
		Hostname  string    `json:"hostname"`
		Container ocsfNamed `json:"container,omitzero"`
	}
	ocsfActor struct {
		App     string      `json:"app_name,omitempty"`
		Process ocsfProcess `json:"process,omitzero"`
		User    ocsfNamed   `json:"user,omitzero"`
		Session ocsfNamed   `json:"session,omitzero"`
	}
	ocsfNamed struct {
		UID  string `json:"uid,omitempty"`
		Name string `json:"name,omitempty"`
	}
	ocsfProcess struct {
		PID     int          `json:"pid"`
		Command string       `json:"cmd_line,omitempty"`
		File    ocsfFile     `json:"file,omitzero"`
		User    ocsfNamed    `json:"user,omitzero"`
		Parent  *ocsfProcess `json:"parent_process,omitempty"`
	}
	// ocsfFile is also a kernel resource.
	ocsfFile struct {
		Type int    `json:"type_id"`
		Name string `json:"name"`
		Path string `json:"path,omitempty"`
	}
	// ocsfEndpoint is also a DNS query.
	ocsfEndpoint struct {
		IP       string `json:"ip,omitempty"`
		Hostname string `json:"hostname,omitempty"`
		Name     string `json:"name,omitempty"`
		Port     int    `json:"port,omitempty"`
	}
	ocsfAnswer struct {
		Data string `json:"rdata"`
	}
	ocsfUnmapped struct {
		Sandbox   audit.Sandbox `json:"sandbox,omitzero"`
		Verdict   audit.Verdict `json:"verdict"`
		Target    string        `json:"target,omitempty"`
		Detail    string        `json:"detail,omitempty"`
		Layer     string        `json:"layer,omitempty"`
		Quiet     bool          `json:"quiet,omitempty"`
		Cause     policy.Cause  `json:"cause,omitempty"`
		Status    audit.Status  `json:"status,omitzero"`
		Digest    string        `json:"digest,omitempty"`
		AuditOnly bool          `json:"audit_only,omitempty"`
		Short     bool          `json:"shortened,omitempty"`
		Prev      string        `json:"prev"`
	}
)

// asOCSF renders a record in the Open Cybersecurity Schema Framework.
func asOCSF(r *record) []byte {
	product := ocsfProduct{"agentd", "agentd", version.Version}
	e := ocsfEvent{
		Time: r.Time.UnixMilli(), Count: r.Count, Message: r.Reason, Policy: ocsfNamed{Name: r.Rule},
		Metadata: ocsfMetadata{
			Version: ocsfVersion, Product: product, Profiles: []string{"host", "security_control"},
			Sequence: r.Seq, UID: r.digest(), Code: string(r.Kind) + "." + r.Op, Labels: r.Sandbox.Labels.Entries(),
		},
		Device: ocsfDevice{unknownID, r.Host, ocsfNamed{UID: r.Sandbox.Container}},
		Actor:  ocsfActor{App: "agentd"},
		Unmapped: ocsfUnmapped{
			Sandbox: r.Sandbox, Verdict: r.Verdict, Target: r.Target, Detail: r.Detail, Layer: r.Layer, Quiet: r.Quiet,
			Cause: r.Cause, Status: r.Status, Digest: r.Digest, AuditOnly: r.AuditOnly,
			Short: r.whole != "", Prev: r.Prev,
		},
	}
	if r.Sandbox.Container != "" {
		e.Metadata.Profiles = append(e.Metadata.Profiles, "container")
	}
	if r.Sandbox.ID != "" {
		user := ocsfNamed{UID: fmt.Sprint(r.Sandbox.UID), Name: r.Sandbox.User}
		e.Actor = ocsfActor{User: user, Session: ocsfNamed{UID: r.Sandbox.ID}}
	}
	if p := r.Process; p.PID != 0 {
		e.Actor.App = ""
		e.Actor.Process = ocsfProcess{PID: p.PID, File: fileAt(p.Exe), User: ocsfNamed{UID: fmt.Sprint(p.UID)}}
		if p.PPID != 0 {
			e.Actor.Process.Parent = &ocsfProcess{PID: p.PPID}
		}
	}
	switch r.severity() {
	case info:
		e.Severity = 1 // Informational
	case notice:
		e.Severity = 2 // Low
	case warning:
		e.Severity = 3 // Medium
	}
	switch r.Verdict {
	case audit.Allow:
		e.Action, e.Disposition = 1, 1 // Allowed, Allowed
	case audit.Deny:
		e.Action, e.Disposition = 2, 2 // Denied, Blocked
	default:
		e.Action, e.Disposition = 3, 17 // Observed, Logged
	}
	e.classify(r)
	if e.Activity == 0 {
		e.Activity, e.ActivityName = otherID, r.Op
	}
	e.Category, e.Type = int(e.Class)/1000, int(e.Class)*100+e.Activity
	return marshal(e)
}

// classify sets the class and the objects that it requires, and the activity if the class has one
// for the op. A record that lacks what a class requires stays a base event.
func (e *ocsfEvent) classify(r *record) {
	switch {
	case r.Kind == audit.Daemon && (r.Op == audit.OpStart || r.Op == audit.OpStop):
		e.Class, e.Activity = appLifecycle, appActivities[r.Op]
		e.App = e.Metadata.Product
	case r.Target == "":
		e.Class = baseEvent
	case r.Kind == audit.File:
		e.Class, e.Activity = fileActivity, fileActivities[r.Op]
		e.File = fileAt(r.Target)
	case r.Kind == audit.Exec && r.Process.PID != 0:
		e.Class, e.Activity = processActivity, 1 // Launch
		e.Process = ocsfProcess{PID: r.Process.PID, Command: r.Detail, File: fileAt(r.Target)}
		e.Unmapped.Detail = ""
	case r.Kind == audit.Syscall:
		e.Class, e.Activity = kernelActivity, 4      // Invoke
		e.Kernel = ocsfFile{Type: 2, Name: r.Target} // System Call
	case r.Kind == audit.DNS:
		e.Class, e.Activity = dnsActivity, 1 // Query
		e.Source, e.Query = ocsfEndpoint{Hostname: r.Host}, ocsfEndpoint{Hostname: r.Target}
		for _, address := range r.Answers() {
			e.Answers = append(e.Answers, ocsfAnswer{address.String()})
		}
	case r.Kind == audit.Net, r.Kind == audit.Socket:
		e.Class, e.Activity = networkActivity, networkActivities[r.Op]
		e.Source, e.Destination = ocsfEndpoint{Hostname: r.Host}, peerOf(r)
		if r.Kind == audit.Socket {
			e.Destination = ocsfEndpoint{Name: r.Target}
		} else if r.Op == audit.OpAccept {
			e.Source, e.Destination = e.Destination, e.Source
		}
	}
}

func fileAt(name string) ocsfFile {
	if name == "" {
		return ocsfFile{}
	}
	return ocsfFile{unknownID, path.Base(name), name}
}

// peerOf returns what is known of a connection's other end. Its target is a name or an address, with or without a port.
func peerOf(r *record) (e ocsfEndpoint) {
	host, port, _ := net.SplitHostPort(r.Target)
	host = cmp.Or(host, r.Target)
	e.Port, _ = strconv.Atoi(port)
	ip, err := netip.ParseAddr(host)
	if err != nil {
		e.Hostname, ip = host, r.Address()
	}
	if ip.IsValid() {
		e.IP = ip.WithZone("").String()
	}
	return e
}
