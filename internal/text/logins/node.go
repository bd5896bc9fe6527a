package logins

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text/settings"
)

// npm serves pnpm and yarn 1 too. A key such as //host/path/:_authToken says where its value is sent.
func (f *finder) npm() {
	files := slices.Concat(f.files[settings.Npm], f.files[settings.Yarn1])
	slices.Reverse(files) // a later one counts for more, as an earlier login does
	var registries []string
	for _, variable := range npmVariables {
		registries = append(registries, f.Env[variable])
		f.add(Login{URL: f.Env[variable], Value: loginIn(f.Env[variable])})
	}
	for _, in := range files {
		for _, e := range in.entries {
			switch key, value := nameOf(e), f.expand(e.Value); {
			case key == "registry" || strings.HasSuffix(key, ":registry"):
				registries = append(registries, value)
				f.add(Login{URL: value, Value: loginIn(value), NamedIn: in.path, KeptIn: in.path})
			case key == "cafile" || strings.HasSuffix(key, ":cafile"):
				f.trustFile(value)
			case key == "ca" || key == "ca[]":
				f.Trust.Text += strings.ReplaceAll(value, `\n`, "\n") + "\n"
			}
		}
	}
	for _, in := range files {
		var seen []string
		for _, e := range in.entries {
			prefix := nameOf(e)[:strings.LastIndexByte(nameOf(e), ':')+1]
			if slices.Contains(seen, prefix) || prefix != "" && !strings.HasPrefix(prefix, "//") {
				continue
			}
			seen = append(seen, prefix)
			address := withScheme(f.expand(strings.TrimSuffix(prefix, ":")), registries)
			if prefix == "" {
				address = f.expand(in.get("registry"))
			}
			login := Login{URL: address, Value: f.npmLogin(in, prefix), NamedIn: in.path, KeptIn: in.path}
			login.Registries = beneath(address, registries)
			f.add(login)
		}
	}
}

func beneath(address string, registries []string) (found []string) {
	for _, registry := range registries {
		if strings.HasPrefix(registry, address) && registry != address {
			found = append(found, registry)
		}
	}
	return found
}

func (f *finder) npmLogin(in file, prefix string) string {
	get := func(name string) string { return f.expand(in.get(prefix + name)) }
	if token := get("_authToken"); token != "" {
		return scheme("Bearer", token)
	}
	if encoded := get("_auth"); encoded != "" {
		return scheme("Basic", encoded)
	}
	password, _ := base64.StdEncoding.DecodeString(get("_password")) // npm too takes what it can decode
	return Basic(get("username"), string(password))
}

// withScheme completes an address such as //host/path. That is https, unless a registry on that host is not.
func withScheme(address string, registries []string) string {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "" {
		return address
	}
	isPlain := func(registry string) bool {
		r, err := url.Parse(registry)
		return err == nil && r.Scheme == "http" && strings.EqualFold(r.Host, u.Host)
	}
	if slices.ContainsFunc(registries, isPlain) {
		return "http:" + address
	}
	return "https:" + address
}

// yarn is for version 2 and later, which has logins at the top, for a scope, and for an address.
func (f *finder) yarn() {
	for _, in := range f.files[settings.Yarn] {
		var registries []string
		usual := in.get("npmRegistryServer")
		for _, e := range in.entries {
			switch nameOf(e) {
			case "npmRegistryServer":
				registries = append(registries, f.expand(e.Value))
			case "httpsCaFilePath":
				f.trustFile(f.expand(e.Value))
				f.Trust.Yarn = true
			}
		}
		for _, e := range in.entries {
			address := f.expand(cmp.Or(in.beside(e, "npmRegistryServer"), usual))
			if e.Key[0] == "npmRegistries" && len(e.Key) > 1 {
				address = withScheme(e.Key[1], registries)
			}
			f.add(Login{URL: address, Value: f.yarnLogin(e), NamedIn: in.path, KeptIn: in.path})
		}
	}
}

func (f *finder) yarnLogin(e settings.Entry) string {
	switch value := f.expand(e.Value); {
	case nameOf(e) == "npmAuthToken":
		return scheme("Bearer", value)
	case nameOf(e) != "npmAuthIdent":
		return ""
	case strings.Contains(value, ":"):
		return scheme("Basic", encode(value))
	default:
		return scheme("Basic", value)
	}
}
