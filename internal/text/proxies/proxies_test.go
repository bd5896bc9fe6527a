package proxies

import (
	"reflect"
	"testing"
)

func TestFind(t *testing.T) {
	env := map[string]string{
		"https_proxy": "dev:a%2Fb@proxy.example.com:3128/", "HTTPS_PROXY": "http://other.example.com",
		"ALL_PROXY": "socks5h://[::1]\r", "NO_PROXY": ".example.org",
		"http_proxy": "http://dev:a/b@proxy.example.com", "HTTP_PROXY": "socks4://proxy.example.com",
	}
	got, unfit := Find(func(name string) string { return env[name] })
	want := Set{
		Plain: "socks5h://[::1]:1080", Secure: "http://dev:a%2Fb@proxy.example.com:3128", Except: ".example.org",
		Variables: []string{"https_proxy", "HTTPS_PROXY", "ALL_PROXY"},
	}
	if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(unfit, []string{"http_proxy", "HTTP_PROXY"}) {
		t.Errorf("got %+v, and cannot use %q", got, unfit)
	}
	if !got.HasPassword() || got.HasTLS() {
		t.Errorf("a password: %t; TLS: %t", got.HasPassword(), got.HasTLS())
	}
}
