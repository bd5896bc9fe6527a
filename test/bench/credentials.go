package main

import (
	"errors"
	"io"
	"net/http"
	"os"
)

// proxied compares a request straight to a host with one through the proxy for a credential.
func proxied(b *bench) error {
	const policy = "credentials: [{env: TOKEN, command: [echo, dummy-token], host: ok.test, " +
		"header: 'Authorization: Bearer {}', url_env: URL}]"
	direct, err := b.loop("request", "https://ok.test/")
	b.add(unconfined, b.printed(direct...), "credential")
	loop, again := b.loop("request", "$URL/")
	return errors.Join(err, again, b.compare("credential", []side{agentd}, rules{policy: policy}, b.printed, loop...))
}

// requestLoop times a request on a connection that is kept alive.
func requestLoop(target string) (float64, error) {
	target = os.ExpandEnv(target)
	return microseconds(2000, func() error {
		return get(http.DefaultClient, target, func(body io.Reader) error {
			_, err := io.Copy(io.Discard, body)
			return err
		})
	})
}
