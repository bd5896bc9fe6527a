//go:build e2e

package tools

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// browse returns the script that has Chromium run the company's page.
func (d *desk) browse(flags string) string {
	key := sha256.Sum256(d.company.server.Leaf.RawSubjectPublicKeyInfo)
	return "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking " +
		"--disable-component-update --disable-sync " +
		// Despite those flags it looks up its makers' hosts, which a sandbox rightly counts as refusals.
		"--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE " + d.registry.host + "' " +
		"--ignore-certificate-errors-spki-list=" + base64.StdEncoding.EncodeToString(key[:]) + " " +
		flags + " " + d.registry.url + "/page"
}

func TestChromium(t *testing.T) {
	d := newDesk(t)
	d.registry.public.HandleFunc("/page", func(out http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(out, `<!DOCTYPE html><script>document.write("script" + " works")</script>`)
	})
	d.writeAll(files{"../.config/chromium/Default/Cookies": "session=@TOKEN@"})
	d.checkWords(d.outside(d.browse("--dump-dom")), "script")
	before := d.settle()

	d.checkWords(d.inside(d.browse("--no-sandbox --dump-dom"), d.online()), "script")
	photograph := d.browse("--no-sandbox --user-data-dir=$(mktemp -d) --screenshot=page.png")
	picture := d.inside(photograph+"; cat page.png", d.online())
	if !strings.Contains(picture, "\x89PNG") {
		d.Error("Chromium made no picture")
	}
	d.checkOwnSandboxIsExplained()
	d.checkTokenIsHidden(before)
	d.checkHomeIs(before)
}

// Chromium's own sandbox needs namespaces, which no sandbox may make.
func (d *desk) checkOwnSandboxIsExplained() {
	d.Helper()
	if *unconfined {
		return
	}
	r := d.Do(d.Confined("", d.browse("--dump-dom"), d.online()))
	if r.Status == 0 || !strings.Contains(r.Err, "If an inner sandbox asked for one, turn that off") {
		d.Errorf("with its own sandbox, Chromium exited %d:\n%s", r.Status, r.Err)
	}
	if advice := d.OK(d.Ctl("explain", d.Sandbox)); !strings.Contains(advice, "--no-sandbox") {
		d.Errorf("explain does not name the way out:\n%s", advice)
	}
}
