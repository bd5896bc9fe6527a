package sink

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	// refusalPause follows an answer that a quick retry would not change.
	refusalPause  = time.Minute
	maxRetryAfter = time.Hour
	// maxAnswer is what the protocol recommends. An answer that is cut no longer says what it rejects.
	maxAnswer = 4 << 20
	// maxRefusedRun bounds the requests that go, at each attempt, to a receiver that refuses everything.
	maxRefusedRun = 64
)

// otlp posts OTLP/HTTP log requests in the protocol's JSON encoding.
type otlp struct {
	url     string
	headers headers
	gzip    bool
	format  format
	size    int
	client  *http.Client
}

func prepareOTLP(c *Config, dir string, f format) (transport, error) {
	u, err := c.address("http", "https", "https://collector.example.com:4318")
	if err != nil {
		return nil, err
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/v1/logs"
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	if c.HeadersFile != "" && u.Scheme == "http" && !ip.IsLoopback() && u.Hostname() != "localhost" {
		return nil, errors.New("the secrets of headers_file would cross the network unencrypted; use https://")
	}
	if c.Compression != "" && c.Compression != "gzip" && c.Compression != "none" {
		return nil, fmt.Errorf("unknown compression %q; use gzip or none", c.Compression)
	}
	o := otlp{url: u.String(), gzip: c.Compression != "none", format: f, size: cmp.Or(c.MaxSize, math.MaxInt)}
	if o.headers, err = c.readHeaders(dir); err != nil {
		return nil, err
	}
	secure, err := c.TLS.load(dir, u.Hostname())
	if err != nil {
		return nil, err
	}
	o.client = &http.Client{
		Timeout: timeout,
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, IdleConnTimeout: time.Minute,
		},
		// A redirect would take the headers elsewhere, or turn the POST into a GET that succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &o, nil
}

// badRequest is an answer that blames what was sent.
type badRequest struct {
	holdOff
	status int
}

// send never repeats a request that was bad or too large. It sends half as many records, down to the one
// at fault, and gives up only that.
func (o *otlp) send(ctx context.Context, batch []record) (total receipt, err error) {
	for size := len(batch); err == nil && total.done < len(batch); {
		rest := batch[total.done:]
		size = min(size, len(rest))
		var r receipt
		r, err = o.post(ctx, rest[:size])
		bad, refused := errors.AsType[badRequest](err)
		if refused && size > 1 {
			size, err = size/2, nil
			continue
		}
		if refused {
			r, err = o.giveUpFirst(ctx, rest, bad)
		}
		total = receipt{total.done + r.done, total.refused + r.refused, cmp.Or(total.answer, r.answer)}
		size *= 2
	}
	return total, err
}

// giveUpFirst gives up the first record, which was refused by itself. But a receiver that refuses everything would
// refuse the whole log, so it must first answer an empty request in another way, or else take a later record.
func (o *otlp) giveUpFirst(ctx context.Context, batch []record, refusal badRequest) (receipt, error) {
	_, err := o.post(ctx, nil)
	empty, refused := errors.AsType[badRequest](err)
	// 422 is how Loki says that it has understood a request, and found nothing in it.
	if err == nil || empty.status == http.StatusUnprocessableEntity && refusal.status != empty.status {
		return receipt{done: 1, refused: 1, answer: refusal.answer}, nil
	}
	for i := 1; refused && i < min(len(batch), maxRefusedRun); i++ {
		var r receipt
		r, err = o.post(ctx, batch[i:i+1])
		if err == nil {
			return receipt{done: i + 1, refused: i + r.refused, answer: refusal.answer}, nil
		}
		_, refused = errors.AsType[badRequest](err)
	}
	if refused {
		return receipt{}, refusal.holdOff
	}
	return receipt{}, err
}

func (o *otlp) request(ctx context.Context, batch []record) (*http.Request, error) {
	body := marshal(o.export(batch))
	if o.gzip {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
		_, err := w.Write(body)
		if err = errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		body = packed.Bytes()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, o.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = o.headers.Clone()
	if o.gzip {
		request.Header.Set("Content-Encoding", "gzip")
	}
	return request, nil
}

func (o *otlp) post(ctx context.Context, batch []record) (receipt, error) {
	request, err := o.request(ctx, batch)
	if err != nil {
		return receipt{}, err
	}
	response, err := o.client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		// The URL's query may hold a secret, and a garbled response is quoted.
		return receipt{}, errors.New(o.headers.redact(wrapped.Err.Error()))
	}
	if err != nil {
		return receipt{}, err
	}
	defer response.Body.Close()
	body, unread := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	var answer otlpAnswer
	_ = json.Unmarshal(body, &answer) // proxies answer in other forms, and some receivers with nothing

	status := response.StatusCode
	if status/100 == 2 && !strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
		if unread != nil {
			return receipt{}, fmt.Errorf("read the receiver's answer: %w", unread)
		}
		// A partial success does not say which records it rejects, and must not be sent again.
		rejected, _ := answer.PartialSuccess.Rejected.Int64()
		refused := int(min(max(rejected, 0), int64(len(batch))))
		return receipt{len(batch), refused, o.headers.redact(answer.PartialSuccess.Message)}, nil
	}
	held := holdOff{
		error: fmt.Errorf("the receiver answered %d %s", status, http.StatusText(status)),
		pause: refusalPause, answer: o.headers.redact(cmp.Or(answer.Message, string(body))),
	}
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		held.pause = retryAfter(response.Header.Get("Retry-After"))
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return receipt{}, badRequest{held, status}
	default:
		// The protocol would have these records dropped, but an expired token must not empty the log.
		held.error = fmt.Errorf("%w, and takes no logs; check the address and the headers, then reload agentd",
			held.error)
	}
	return receipt{}, held
}

// retryAfter reads a number of seconds or a date. Anything else is no wait.
func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	return 0
}

// confirm has nothing to ask: each request was answered.
func (*otlp) confirm(context.Context) error { return nil }

func (o *otlp) close() { o.client.CloseIdleConnections() }
