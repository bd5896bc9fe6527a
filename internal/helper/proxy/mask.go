package proxy

import (
	"bytes"
	"net/http"
	"strings"
)

// minMasked is the length from which a value is unlikely to occur by chance.
const minMasked = 8

// mask overwrites a value where a host has sent it back as it is. Lengths stay, and with them Content-Length.
type mask struct{ value string }

func (m mask) text(s string) string {
	if len(m.value) < minMasked || !strings.Contains(s, m.value) {
		return s
	}
	return strings.ReplaceAll(s, m.value, strings.Repeat("*", len(m.value)))
}

func (m mask) header(h http.Header) {
	for _, values := range h {
		for i := range values {
			values[i] = m.text(values[i])
		}
	}
}

// maskedWriter masks a response.
type maskedWriter struct {
	http.ResponseWriter
	mask
	held []byte
}

func (w *maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *maskedWriter) WriteHeader(status int) {
	w.header(w.Header())
	if w.Header()["Content-Type"] == nil && status >= http.StatusOK {
		w.Header()["Content-Type"] = nil // or one would be guessed
	}
	w.ResponseWriter.WriteHeader(status)
}

// Write holds back the end of an unfinished line, where the value may have begun. It never asks whether
// it has: a sandbox that can make the host send text of its choice would learn the value byte by byte.
func (w *maskedWriter) Write(p []byte) (int, error) {
	if len(w.value) < minMasked {
		return w.ResponseWriter.Write(p)
	}
	w.held = append(w.held, p...)
	if bytes.Contains(w.held, []byte(w.value)) {
		copy(w.held, w.text(string(w.held)))
	}
	safe := len(w.held)
	for safe > 0 && len(w.held)-safe < len(w.value)-1 && printable(rune(w.held[safe-1])) {
		safe--
	}
	_, err := w.ResponseWriter.Write(w.held[:safe])
	w.held = w.held[:copy(w.held, w.held[safe:])]
	return len(p), err
}

// finish sends what was held back, and masks the trailers.
func (w *maskedWriter) finish() {
	if len(w.held) > 0 {
		_, _ = w.ResponseWriter.Write(w.held) // the client may have gone
	}
	w.header(w.Header())
}
