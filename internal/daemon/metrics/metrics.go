// Package metrics serves the daemon's counts to Prometheus. No label holds text from a sandbox.
package metrics

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/sink"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/version"
)

// Anyone may be able to connect, and none may use up the daemon's descriptors.
const (
	maxConnections = 16
	timeout        = 10 * time.Second
)

// Server listens nowhere until it is told to.
type Server struct {
	// ConfigStale says that the last reload has failed.
	ConfigStale atomic.Bool

	manager *sandbox.Manager
	sinks   *sink.Set
	address string
	stop    func()
}

// New returns a server of these counts.
func New(m *sandbox.Manager, sinks *sink.Set) *Server { return &Server{manager: m, sinks: sinks} }

// Listen moves the server to an address, or with "" stops it. On an error it stays where it was.
func (s *Server) Listen(address string) error {
	if address == s.address {
		return nil
	}
	// The old address goes first, since the two may overlap.
	old := s.address
	if s.stop != nil {
		s.stop()
	}
	s.address, s.stop = "", nil
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return errors.Join(fmt.Errorf("serve metrics: %w; change metrics.listen", err), s.Listen(old))
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(s.collect), collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadTimeout: timeout, WriteTimeout: timeout, MaxHeaderBytes: 16 << 10}
	s.address = address
	s.stop = func() {
		server.Close()
		listener.Close() // the server may not have it yet
	}
	go server.Serve(netutil.LimitListener(listener, maxConnections)) //nolint:errcheck // it ends with Close
	return nil
}

func oneIf(holds bool) uint64 {
	if holds {
		return 1
	}
	return 0
}

func (s *Server) collect(out chan<- prometheus.Metric) {
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	put := func(kind prometheus.ValueType, name, help string, value uint64, labels prometheus.Labels) {
		desc := prometheus.NewDesc("agentd_"+name, help, nil, labels)
		out <- prometheus.MustNewConstMetric(desc, kind, float64(value))
	}
	put(gauge, "build_info", "Always 1.", 1,
		prometheus.Labels{"version": version.Version, "engine": s.manager.Host().Engine})
	put(gauge, "sandboxes", "Sandboxes that are running.", uint64(s.manager.Count()), nil)
	o := s.manager.Organisation()
	put(gauge, "policy_info", "Always 1. The digests are of a plain sandbox's policy, and of the baseline.", 1,
		prometheus.Labels{"digest": o.Digest, "baseline": o.BaselineDigest})
	put(gauge, "config_stale", "1 from a failed reload until one works.", oneIf(s.ConfigStale.Load()), nil)
	put(gauge, "sandboxes_behind", "Sandboxes that could not take the baseline.", uint64(s.manager.Behind()), nil)
	for class, count := range s.manager.Unconfined() {
		put(counter, "unconfined_total", "Listed agents that were executed outside every sandbox.", count,
			prometheus.Labels{"command": class.Command, "verdict": string(class.Verdict)})
	}
	totals := s.manager.Log.Totals()
	put(counter, "events_lost_total", "Events that could not be kept.", totals.Lost, nil)
	for _, kind := range audit.Kinds {
		if kind != audit.Daemon && kind != audit.Lifecycle { // a counter that appears at 1 has no rate
			totals.Events[store.Class{Kind: kind, Verdict: audit.Allow}] += 0
			totals.Events[store.Class{Kind: kind, Verdict: audit.Deny}] += 0
		}
	}
	for class, count := range totals.Events {
		if class.Verdict != audit.Info {
			put(counter, "decisions_total", "Denials, and the allowed operations that policies record.", count,
				prometheus.Labels{"kind": string(class.Kind), "verdict": string(class.Verdict)})
		}
	}
	for _, status := range s.sinks.Status() {
		labels := prometheus.Labels{"sink": status.Name}
		put(gauge, "sink_up", "0 from a failed attempt until the next delivery.", oneIf(status.Up), labels)
		put(gauge, "sink_lag_records", "Records that are not yet known to be delivered.", status.Lag, labels)
		put(counter, "sink_sent_total", "Records delivered.", status.Sent, labels)
		put(counter, "sink_failures_total", "Attempts that failed.", status.Failures, labels)
		put(counter, "sink_dropped_total", "Records that the receiver refused, or that left the log unsent.",
			status.Dropped, labels)
	}
}
