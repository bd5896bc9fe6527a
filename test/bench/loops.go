package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sys/unix"
)

// "bench loop NAME TARGET" runs one of the loops and prints its figure. They time themselves, which
// leaves out the start of their sandbox.
const loopArgument = "loop"

var loops = map[string]func(target string) (float64, error){
	"open": openLoop, "download": download, "connect": connectLoop, "lookup": lookupLoop, "flood": floodLoop,
	"request": requestLoop,
}

// microseconds returns the mean time of a step, over count steps or half a second. The first, which
// fills caches, is not counted.
func microseconds(count int, step func() error) (float64, error) {
	err := step()
	done, start := 0, time.Now()
	for ; done < count && err == nil && time.Since(start) < time.Second/2; done++ {
		err = step()
	}
	return float64(time.Since(start).Nanoseconds()) / 1e3 / float64(done), err
}

// openLoop returns how many microseconds it takes to open and close a file.
func openLoop(path string) (float64, error) {
	const batch = 500
	count, start := 0, time.Now()
	for ; time.Since(start) < 400*time.Millisecond; count += batch {
		for range batch {
			fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return 0, err
			}
			unix.Close(fd)
		}
	}
	return float64(time.Since(start).Nanoseconds()) / 1e3 / float64(count), nil
}

func get(client *http.Client, target string, read func(io.Reader) error) error {
	response, err := client.Get(target)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", target, response.Status)
	}
	return read(response.Body)
}

// download returns the gigabits that arrive in a second.
func download(target string) (rate float64, err error) {
	err = get(http.DefaultClient, target, func(body io.Reader) error {
		buffer := make([]byte, 256<<10)
		total := 0
		start := time.Now()
		for time.Since(start) < time.Second {
			n, err := body.Read(buffer)
			if err != nil {
				return err
			}
			total += n
		}
		rate = float64(total) * 8 / 1e9 / time.Since(start).Seconds()
		return nil
	})
	return rate, err
}

// connectLoop times a request on a new connection: to the proxy that the environment names, or else
// to the host. The name is looked up once, beforehand.
func connectLoop(target string) (float64, error) {
	parsed, err := url.Parse(target)
	if err != nil {
		return 0, err
	}
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: parsed})
	if err != nil {
		return 0, err
	}
	first := cmp.Or(proxy, parsed)
	server, err := net.ResolveTCPAddr("tcp4", net.JoinHostPort(first.Hostname(), cmp.Or(first.Port(), first.Scheme)))
	if err != nil {
		return 0, err
	}
	client := &http.Client{Transport: &http.Transport{
		Proxy:             http.ProxyURL(proxy),
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.String())
		},
	}}
	return microseconds(500, func() error {
		return get(client, target, func(body io.Reader) error {
			n, err := io.Copy(io.Discard, body)
			if err == nil && n == 0 {
				return errors.New("the page is empty")
			}
			return err
		})
	})
}

// lookupLoop times a lookup with Go's resolver, which keeps no cache and opens new sockets each time.
func lookupLoop(name string) (float64, error) {
	resolver := net.Resolver{PreferGo: true}
	return microseconds(500, func() error {
		_, err := resolver.LookupNetIP(context.Background(), "ip", name)
		return err
	})
}
