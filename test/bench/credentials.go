package main

import (
	"io"
	"net/http"
	"os"
)

// proxied compares a request straight to a host with one through the proxy for a credential.
func proxied(b *bench) (sample, sample, error) {
	const policy = "credentials: [{env: TOKEN, command: [echo, dummy-token], host: ok.test, header: 'Authorization: Bearer {}', url_env: URL}]"
	loop := func(target string) []string { return []string{"./bench", loopArgument, "request", target} }
	confined, err := b.confine(policy, loop("$URL/")...)
	return b.printed(loop("https://ok.test/")...), b.printed(confined...), err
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
