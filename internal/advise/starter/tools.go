package starter

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

var errAnswer = errors.New("its answer named no registry")

func (u *user) golang() (f finding) {
	program, err := u.find([]string{"go"}, u.configDir()+"/go/env")
	if err != nil {
		return finding{err: err}
	}
	out, err := u.ask(program, "env", "-json", "GOPROXY", "GOSUMDB")
	var env struct{ GOPROXY, GOSUMDB string }
	if err != nil || json.Unmarshal(out, &env) != nil {
		return finding{err: cmp.Or(err, errAnswer)}
	}
	addresses := split(env.GOPROXY, ",| ")
	if words := strings.Fields(env.GOSUMDB); len(words) == 1 { // NAME[+KEY] [URL]
		name, _, _ := strings.Cut(words[0], "+")
		addresses = append(addresses, name)
	} else if len(words) > 1 {
		addresses = append(addresses, strings.Join(words[1:], " "))
	}
	for _, address := range addresses {
		switch {
		case address == "off":
		case address == "direct":
			f.notes = append(f.notes, "a module that is fetched from its own repository needs that host too.")
		case strings.Contains(address, "://") || strings.HasPrefix(address, "/"):
			f.urls = append(f.urls, address)
		default:
			f.urls = append(f.urls, "https://"+address)
		}
	}
	return f
}

func (u *user) npm() (f finding) {
	program, err := u.find([]string{"npm"}, u.home+"/.npmrc")
	if err != nil {
		return finding{err: err}
	}
	out, err := u.ask(program, "config", "list", "--json", "--global")
	var settings map[string]json.RawMessage
	if err != nil || json.Unmarshal(out, &settings) != nil {
		return finding{err: cmp.Or(err, errAnswer)}
	}
	// npm leaves out an address that holds a password, so those are taken from where they were set.
	registries := map[string]string{}
	register := func(key, address string) {
		if key == "registry" || strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
			registries[key] = address
		}
	}
	text := func(key string) (s string) {
		_ = json.Unmarshal(settings[key], &s) // what is not a string is not an address or a path
		return s
	}
	for _, file := range []string{text("globalconfig"), text("userconfig")} {
		if content, err := u.readFile(file); err == nil && !u.untrusted(file) {
			for line := range strings.Lines(string(content)) {
				key, value, _ := strings.Cut(line, "=")
				register(strings.TrimSpace(key), strings.Trim(value, " \t\r\n\"'"))
			}
		}
	}
	for name, value := range u.env {
		if key, ok := strings.CutPrefix(strings.ToLower(name), "npm_config_"); ok {
			register(key, value)
		}
	}
	for key := range settings {
		// npm cuts a value at # or ;, which may leave the first half of a password for a host.
		if address := text(key); address != "" && !strings.Contains(registries[key], "@") {
			register(key, address)
		}
	}
	if registries["registry"] == "" {
		f.err = errAnswer
	}
	for _, key := range slices.Sorted(maps.Keys(registries)) {
		f.urls = append(f.urls, registries[key])
	}
	return f
}

func (u *user) pip() (f finding) {
	program, err := u.find([]string{"pip", "pip3"}, u.configDir()+"/pip/pip.conf", u.home+"/.pip/pip.conf")
	if err != nil {
		return finding{err: err}
	}
	out, err := u.ask(program, "config", "list")
	if err != nil {
		return finding{err: err}
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(out)) { // section.key='value'
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[key] = strings.ReplaceAll(strings.Trim(value, `'"`), `\n`, " ")
	}
	setting := func(key string) string {
		return strings.TrimSpace(cmp.Or(settings[":env:."+key], settings["install."+key], settings["global."+key]))
	}
	index, extra := setting("index-url"), split(setting("extra-index-url"), " ")
	if index == "" { // only its help tells the default
		help, err := u.ask(program, "install", "--help")
		m := regexp.MustCompile(`(?s)--index-url <url>.*?\(default:?\s+(\S+)\)`).FindSubmatch(help)
		if m == nil {
			return finding{urls: extra, err: cmp.Or(err, errAnswer)}
		}
		index = string(m[1])
		if files := u.pythonFiles(); files != "" {
			extra = append(extra, files)
		} else {
			f.notes = append(f.notes, "its default index keeps the files on another host, which pip did not tell.")
		}
	}
	f.urls = append([]string{index}, extra...)
	return f
}

// pythonFiles returns where pip's default index keeps its files. Only pip's code knows.
func (u *user) pythonFiles() string {
	const code = "from pip._internal.models.index import PyPI; print('https://' + PyPI.file_storage_domain, end='')"
	program, err := u.find([]string{"python3"})
	if err != nil {
		return ""
	}
	address, _ := u.ask(program, "-I", "-c", code) // after an error it is empty
	return string(address)
}

// cargo reads the settings itself, since only nightly versions print them.
func (u *user) cargo() (f finding) {
	var config struct {
		Registries map[string]struct{ Index string }
		Source     map[string]struct {
			Registry    string
			ReplaceWith string `toml:"replace-with"`
		}
	}
	dir := cmp.Or(u.env["CARGO_HOME"], u.home+"/.cargo")
	for _, name := range []string{dir + "/config", dir + "/config.toml"} { // cargo prefers the older name
		if err := u.checkFiles(name); err != nil {
			return finding{err: err}
		}
		text, err := u.readFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil || toml.Unmarshal(text, &config) != nil {
			return finding{err: fmt.Errorf("%s cannot be read as its settings", name)}
		}
		break
	}
	indexes := map[string]string{}
	for name, registry := range config.Registries {
		indexes["CARGO_REGISTRIES_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"_INDEX"] = registry.Index
	}
	for name, value := range u.env {
		if strings.HasPrefix(name, "CARGO_REGISTRIES_") {
			indexes[name] = value
		}
	}
	for name, source := range config.Source {
		if source.ReplaceWith == "" {
			indexes[name] = source.Registry
		}
	}
	f.urls = slices.DeleteFunc(slices.Sorted(maps.Values(indexes)), func(address string) bool { return address == "" })
	if config.Source["crates-io"].ReplaceWith == "" {
		f.err = errors.New("it cannot be asked for its default registry")
	}
	return f
}
