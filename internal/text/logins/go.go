package logins

import (
	"strings"
)

// goProxies takes the logins for GOPROXY. Go sends none without TLS.
func (f *finder) goProxies() {
	list, namedIn := f.Env["GOPROXY"], ""
	if list == "" {
		namedIn = f.locate("GOENV", f.locate("XDG_CONFIG_HOME", f.Home+"/.config")+"/go/env")
		for line := range strings.Lines(readText(namedIn)) {
			if value, found := strings.CutPrefix(strings.TrimSpace(line), "GOPROXY="); found {
				list = value
			}
		}
	}
	for address := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '|' }) {
		address = strings.TrimSpace(address)
		if !strings.Contains(address, "://") && strings.ContainsAny(address, ".:") {
			address = "https://" + address
		}
		if strings.HasPrefix(address, "https://") {
			f.addAddress(address, namedIn)
		}
	}
}
