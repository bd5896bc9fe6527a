package proxy

import (
	"cmp"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/policy"
)

const onwardRule = "network[proxy]"

var (
	errNoPassword = errors.New("the proxy asks for a name and password, or did not take those in its variable")

	// These are the only forms of a request that are sent on. The kernel reads them as net/http does.
	plainMethod    = text.LazyRegexp(`^[A-Z]{3,16}$`)
	plainAuthority = text.LazyRegexp(`^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[1-9][0-9]{0,4})?$`)
)

// onward is the proxy that the sandbox's variables name. It sends requests on to the caller's, and adds its password.
//
// It knows no rule. The kernel has judged the target in the first line of each connection before that arrives here, by
// the rules then in force. So a connection carries one request, in a form that the two cannot read differently.
type onward struct {
	upstream
	roots  *x509.CertPool
	http   *http.Transport
	record func(audit.Facts)
	// standIns take the place of the servers for which there is a secret.
	standIns []*registry
}

func serveOnward(
	u upstream, roots *x509.CertPool, standIns []*registry, sandbox client, failed chan<- error,
) (port uint16, _ error) {
	o := &onward{upstream: u, roots: roots, record: sandbox.record}
	o.http = newTransport(u.dialers[u.plain.Host], roots)
	o.http.Proxy = http.ProxyURL(u.plain)
	for _, g := range standIns {
		o.standIns = append(o.standIns, g.inTunnels(failed))
	}
	l, err := sandbox.listen(u.secure.Host, onwardRule)
	if err != nil {
		return 0, err
	}
	server := newServer(o)
	server.SetKeepAlivesEnabled(false)
	go func() { failed <- server.Serve(l) }()
	return l.port(), nil
}

// targetOf returns the host and port that a request is for, if it has one of the plain forms.
func targetOf(r *http.Request) (address string, ok bool) {
	authority, port := r.RequestURI, "443"
	if r.Method != http.MethodConnect {
		rest, absolute := strings.CutPrefix(r.RequestURI, "http://")
		if !absolute {
			return "", false
		}
		authority, _, _ = strings.Cut(rest, "/")
		port = "80"
	}
	u := url.URL{Host: authority}
	ok = plainMethod().MatchString(r.Method) && plainAuthority().MatchString(authority) && r.ProtoMajor == 1
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), ok
}

func (o *onward) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	address, ok := targetOf(r)
	if !ok {
		address = o.secure.Host
	}
	x := exchange{w: w, r: r, record: o.record}
	x.facts = requestFacts(r.Method, r.URL, address, onwardRule, policy.RoleGuard)
	standIn := o.standInFor(address)
	switch unfit := unfitRequest(r); {
	case !ok:
		x.stop(http.StatusBadRequest, audit.Deny, "The proxy takes only CONNECT, or a request for an http:// URL.")
	case r.Method == http.MethodConnect && standIn != nil:
		if near := hijack(w); near != nil {
			standIn.tunnels <- near
		}
	case r.Method == http.MethodConnect:
		o.tunnel(&x, address)
	case standIn != nil && !standIn.TLS:
		standIn.ServeHTTP(w, r)
	case unfit != "" && !isWebSocket(r):
		x.stop(http.StatusForbidden, audit.Deny, unfit)
	default:
		o.pass(&x)
	}
}

func (o *onward) standInFor(address string) *registry {
	i := slices.IndexFunc(o.standIns, func(g *registry) bool { return strings.EqualFold(g.Address(), address) })
	if i < 0 {
		return nil
	}
	return o.standIns[i]
}

func (o *onward) pass(x *exchange) {
	x.hide = mask{strings.TrimPrefix(logins.In(o.plain), "Basic ")}
	x.answered = func(answer *http.Response) {
		if answer.StatusCode == http.StatusProxyAuthRequired {
			x.note(audit.Info, "The request failed: "+errNoPassword.Error()+".")
		}
	}
	x.send(o.http, func(out *http.Request) { out.Host = "" })
}

func (o *onward) tunnel(x *exchange, address string) {
	far, err := o.connect(x.r.Context(), address, o.roots)
	if err != nil {
		x.fail(err)
		return
	}
	near := hijack(x.w)
	if near == nil {
		far.Close()
		return
	}
	defer near.Close()
	splice(near, far)
}

// hijack tells the client that its tunnel is open, and returns that. It returns nil if the client has gone.
func hijack(w http.ResponseWriter) net.Conn {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		conn.Close()
		return nil
	}
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	return replayed{conn, io.MultiReader(early, conn)}
}

// handover is a listener for connections that another has accepted.
type handover chan net.Conn

func (h handover) Accept() (net.Conn, error) { return <-h, nil }
func (handover) Close() error                { return nil }
func (handover) Addr() net.Addr              { return &net.TCPAddr{} }
