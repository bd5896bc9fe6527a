package sink

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/version"
)

// These are the parts of OTLP's messages that agentd uses. Its JSON spells 64-bit numbers as strings.
type (
	otlpExport struct {
		ResourceLogs []otlpResourceLogs `json:"resourceLogs,omitempty"`
	}
	otlpResourceLogs struct {
		Resource struct {
			Attributes otlpAttributes `json:"attributes"`
		} `json:"resource"`
		ScopeLogs [1]struct {
			Scope struct {
				Name string `json:"name"`
			} `json:"scope"`
			LogRecords []otlpRecord `json:"logRecords"`
		} `json:"scopeLogs"`
	}
	otlpRecord struct {
		Time       int64          `json:"timeUnixNano,string"`
		Observed   int64          `json:"observedTimeUnixNano,string"`
		Severity   int            `json:"severityNumber"`
		Level      string         `json:"severityText"`
		Body       otlpValue      `json:"body"`
		Attributes otlpAttributes `json:"attributes"`
	}
	otlpAttributes []otlpAttribute
	otlpAttribute  struct {
		Key   string    `json:"key"`
		Value otlpValue `json:"value"`
	}
	otlpValue struct {
		String string `json:"stringValue,omitempty"`
		Int    string `json:"intValue,omitempty"`
	}
	// otlpAnswer is either a response, or the Status of a failure.
	otlpAnswer struct {
		PartialSuccess struct {
			Rejected json.Number `json:"rejectedLogRecords"`
			Message  string      `json:"errorMessage"`
		} `json:"partialSuccess"`
		Message string `json:"message"`
	}
)

// maxAttribute keeps attributes within what stores index. The body has the whole text.
const maxAttribute = 1024

func (a *otlpAttributes) text(key, value string) {
	if value != "" {
		*a = append(*a, otlpAttribute{key, otlpValue{String: text.Line(text.Clip(value, maxAttribute))}})
	}
}

func (a *otlpAttributes) number(key string, value uint64) {
	*a = append(*a, otlpAttribute{key, otlpValue{Int: strconv.FormatUint(value, 10)}})
}

func attributesOf(r *record) otlpAttributes {
	a := make(otlpAttributes, 0, 16)
	a.number("agentd.seq", r.Seq)
	a.text("agentd.kind", string(r.Kind))
	a.text("agentd.op", r.Op)
	a.text("agentd.verdict", string(r.Verdict))
	a.text("agentd.target", r.Target)
	a.text("agentd.cause", string(r.Cause))
	if r.Status.Known {
		a.number("agentd.status", uint64(r.Status.Code))
	}
	a.text("agentd.sandbox.id", r.Sandbox.ID)
	a.text("agentd.sandbox.name", r.Sandbox.Name)
	a.text("agentd.sandbox.user", r.Sandbox.User)
	for _, label := range r.Sandbox.Labels.Entries() {
		key, value, _ := strings.Cut(label, "=")
		a.text("agentd.sandbox.labels."+key, value)
	}
	// These have the names of OpenTelemetry's semantic conventions.
	a.text("container.id", r.Sandbox.Container)
	if r.Kind == audit.DNS {
		a.text("dns.question.name", r.Target)
	}
	if r.Kind == audit.Net {
		peer := peerOf(r)
		a.text("network.peer.address", peer.IP)
		if r.Op != audit.OpAccept {
			a.text("server.address", cmp.Or(peer.Hostname, peer.IP))
		}
	}
	return a
}

func (o *otlp) export(batch []record) (e otlpExport) {
	now := time.Now().UnixNano()
	for i := range batch {
		r := &batch[i]
		if i == 0 || r.Host != batch[i-1].Host {
			var logs otlpResourceLogs
			logs.Resource.Attributes.text("service.name", "agentd")
			logs.Resource.Attributes.text("service.version", version.Version)
			logs.Resource.Attributes.text("host.name", r.Host)
			logs.ScopeLogs[0].Scope.Name = "agentd"
			e.ResourceLogs = append(e.ResourceLogs, logs)
		}
		out := otlpRecord{Time: r.Time.UnixNano(), Observed: now}
		out.Body.String = string(o.format.fit(r, o.size))
		switch r.severity() {
		case info:
			out.Severity, out.Level = 9, "INFO"
		case notice:
			out.Severity, out.Level = 10, "INFO2"
		case warning:
			out.Severity, out.Level = 13, "WARN"
		}
		out.Attributes = attributesOf(r)
		scope := &e.ResourceLogs[len(e.ResourceLogs)-1].ScopeLogs[0]
		scope.LogRecords = append(scope.LogRecords, out)
	}
	return e
}
