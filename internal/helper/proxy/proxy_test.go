package proxy

import (
	"net/http/httptest"
	"strings"
	"testing"
)

func TestPathsAreJudgedAsTheyAreSent(t *testing.T) {
	patterns := []string{"/v1/messages", "/repos/*/issues/"}
	for path, want := range map[string]string{
		"/v1/messages": "/v1/messages", "/v1/messages/": "/v1/messages/", "//v1/./messages//a": "/v1/messages/a",
		"/x/%2e%2E/v1/messages": "/v1/messages", "/v1/messages/a%2Fb": "/v1/messages/a%2Fb",
		"/repos/a/issues/1": "/repos/a/issues/1", "/../v1/%6dessages/a..b": "/v1/%6dessages/a..b", "/": "",
		"/v1": "", "/v1/messages2": "", "/V1/messages": "", "/v1%2fmessages": "", "/repos/a%2fb/issues": "",
		"/repos/a%5cb/issues": "", "/repos//issues": "", "/v1/messages/..": "", "/v1/messages/../keys": "",
		"/v1/messages/%2e%2e/keys": "", "/v1/messages/..%2fkeys": "", "/v1/messages/a%2f..%2f..%2fkeys": "",
		"/v1/messages/%252e%252e/keys": "", "/v1/messages/..;/keys": "", "/v1/messages/..%5ckeys": "",
		"/v1/messages/..%20/keys": "", "/v1/messages/..%00/keys": "", "/v1/messages/%c0%ae%c0%ae/keys": "",
		"/v1/messages/%ef%bc%8e%ef%bc%8e/keys": "", "/repos/a%3f/issues": "", "/v1/messages/%zz": "",
	} {
		if cleaned, ok := matchPath(path, patterns); ok != (want != "") || ok && cleaned != want {
			t.Errorf("%s is sent as %q: %v; want %q", path, cleaned, ok, want)
		}
	}
}

func TestAnEchoIsMaskedWhereverItIsCut(t *testing.T) {
	const value = "dummy-token-1234"
	body := value + " a\n" + value + value + "dummy-tok\x00" + value
	for size := 1; size <= len(body); size++ {
		got := httptest.NewRecorder()
		w := &maskedWriter{ResponseWriter: got, mask: mask{value}}
		for rest := body; rest != ""; rest = rest[min(size, len(rest)):] {
			_, _ = w.Write([]byte(rest[:min(size, len(rest))]))
		}
		w.finish()
		if got.Body.String() != strings.ReplaceAll(body, value, strings.Repeat("*", len(value))) {
			t.Fatalf("in pieces of %d: %q", size, got.Body)
		}
	}
}

func TestWhatIsHeldBackSaysNothingOfTheValue(t *testing.T) {
	for text, want := range map[string]string{
		"line\ndummy-tok": "line\n", "line\nother-tok": "line\n", "data: dummy\n\n": "data: dummy\n\n",
	} {
		got := httptest.NewRecorder()
		_, _ = (&maskedWriter{ResponseWriter: got, mask: mask{"dummy-token-1234"}}).Write([]byte(text))
		if got.Body.String() != want {
			t.Errorf("of %q, %q was sent at once", text, got.Body)
		}
	}
}
