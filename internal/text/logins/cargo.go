package logins

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text/settings"
)

// cargo takes the tokens of sparse registries. One with a git index is fetched from with git's credentials.
func (f *finder) cargo() {
	for _, in := range f.files[settings.Cargo] {
		f.trustFile(in.get("http", "cainfo"))
		for _, e := range in.entries {
			address, sparse := strings.CutPrefix(e.Value, "sparse+")
			if !sparse || len(e.Key) != 3 || e.Key[0] != "registries" || e.Key[2] != "index" {
				continue
			}
			login := Login{URL: address, NamedIn: in.path}
			login.CargoVariable = "CARGO_REGISTRIES_" + variablePart(e.Key[1]) + "_TOKEN"
			login.Value = f.Env[login.CargoVariable]
			if login.Value == "" {
				login.Value, login.KeptIn = f.cargoToken(e.Key[1])
			}
			f.add(login)
		}
	}
}

func (f *finder) cargoToken(registry string) (token, keptIn string) {
	home := f.locate("CARGO_HOME", f.Home+"/.cargo")
	stores := []file{read(home+"/credentials", settings.Cargo), read(home+"/credentials.toml", settings.Cargo)}
	for _, in := range slices.Concat(stores, f.files[settings.Cargo]) {
		if token := in.get("registries", registry, "token"); token != "" {
			return token, in.path
		}
	}
	return "", ""
}
