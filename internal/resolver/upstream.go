package resolver

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const (
	ednsSize = 1232 // fits any path without fragments
	// Each server gets less than a client's usual 5 s, so that the second is heard in time.
	serverTimeout = 2 * time.Second
)

// upstream is the daemon's resolv.conf.
type upstream struct{ servers, search []string }

func parseUpstream(text []byte) upstream {
	var u upstream
	if config, err := dns.ClientConfigFromReader(bytes.NewReader(text)); err == nil {
		u.search = config.Search
		for _, server := range config.Servers {
			if _, err := netip.ParseAddr(server); err == nil {
				u.servers = append(u.servers, net.JoinHostPort(server, "53"))
			}
		}
	}
	if len(u.servers) == 0 {
		u.servers = []string{"127.0.0.1:53"} // as in libc
	}
	return u
}

// ask makes a query of its own, so that nothing but the name and the type leaves the sandbox.
func (u upstream) ask(name string, qtype uint16) (*dns.Msg, error) {
	var failures error
	for _, server := range u.servers {
		query := new(dns.Msg).SetQuestion(name+".", qtype).SetEdns0(ednsSize, false)
		response, _, err := (&dns.Client{Timeout: serverTimeout}).Exchange(query, server)
		if err == nil && response.Rcode == dns.RcodeFormatError { // a server from before EDNS
			query.Extra = nil
			response, _, err = (&dns.Client{Timeout: serverTimeout}).Exchange(query, server)
		}
		if response != nil && response.Truncated {
			response, _, err = (&dns.Client{Net: "tcp", Timeout: serverTimeout}).Exchange(query, server)
		}
		switch {
		case err != nil:
		case response.Rcode != dns.RcodeSuccess && response.Rcode != dns.RcodeNameError:
			err = errors.New(dns.RcodeToString[response.Rcode])
		case len(response.Question) != 1 || plain(response.Question[0].Name) != name:
			err = errors.New("the answer is to another question")
		default:
			return response, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

type hostEntry struct {
	name string
	addr netip.Addr
}

func parseHosts(text []byte) (entries []hostEntry) {
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil && !addr.IsUnspecified() {
			for _, name := range fields[1:] {
				entries = append(entries, hostEntry{plain(name), addr.WithZone("").Unmap()})
			}
		}
	}
	return entries
}

// watchedFile is a file that is parsed again when it has changed or been replaced.
type watchedFile[T any] struct {
	path  string
	parse func([]byte) T

	mu      sync.Mutex
	version fileVersion
	loaded  bool
	value   T
}

type fileVersion struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

func (f *watchedFile[T]) get() T {
	var stat unix.Stat_t
	_ = unix.Stat(f.path, &stat) // a missing file is an empty one
	now := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.loaded || now != f.version {
		text, _ := os.ReadFile(f.path)
		// A second change within the clock's tick would look like none, so a fresh file is read again.
		f.value, f.version, f.loaded = f.parse(text), now, time.Since(time.Unix(stat.Ctim.Unix())) > 20*time.Millisecond
	}
	return f.value
}
