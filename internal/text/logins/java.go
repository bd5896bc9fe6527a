package logins

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text/settings"
)

// TrustStore is the property that names Java's store of certificates.
const TrustStore = "javax.net.ssl.trustStore"

// JavaStore is a file of certificates for Java.
type JavaStore struct {
	Path     string `json:"path"`
	Password string `json:"password,omitempty"`
}

// maven joins each mirror and repository to the server that has its id.
func (f *finder) maven() {
	for _, in := range f.files[settings.Maven] {
		for _, e := range in.entries {
			id := in.beside(e, "id")
			if nameOf(e) != "url" || id == "" {
				continue
			}
			isServer := func(s settings.Entry) bool {
				return len(s.Key) == 4 && s.Key[0] == "servers" && nameOf(s) == "id" && s.Value == id
			}
			if i := slices.IndexFunc(in.entries, isServer); i >= 0 {
				login := Login{URL: f.expand(e.Value), NamedIn: in.path, KeptIn: in.path}
				login.Header, login.Value = f.mavenLogin(in, in.entries[i])
				f.add(login)
			} else {
				f.add(Login{URL: f.expand(e.Value), NamedIn: in.path})
			}
		}
	}
}

// mavenLogin returns a server's password, or else the first of its headers.
func (f *finder) mavenLogin(in file, id settings.Entry) (header, value string) {
	password := f.expand(in.beside(id, "password"))
	encrypted := strings.HasPrefix(password, "{") && strings.HasSuffix(password, "}")
	if password != "" && !encrypted {
		return authorization, Basic(f.expand(in.beside(id, "username")), password)
	}
	for _, e := range in.entries {
		if nameOf(e) == "value" && slices.Contains(e.Key, "httpHeaders") && len(e.Key) > 3 && e.Key[2] == id.Key[2] {
			return in.beside(e, "name"), f.expand(e.Value)
		}
	}
	return "", ""
}

// gradle joins properties whose names begin alike, such as companyUrl, companyUsername and companyPassword.
func (f *finder) gradle() {
	for _, in := range f.files[settings.Gradle] {
		values := map[string]string{}
		for _, e := range in.entries {
			values[strings.ToLower(nameOf(e))] = e.Value
		}
		for _, e := range in.entries {
			stem, isAddress := strings.CutSuffix(strings.ToLower(nameOf(e)), "url")
			if !isAddress {
				continue
			}
			stem = strings.TrimSuffix(stem, "context") // as Artifactory's plugin has it
			value := Basic(cmp.Or(values[stem+"username"], values[stem+"user"]),
				cmp.Or(values[stem+"password"], values[stem+"token"]))
			if value != "" { // without a login, it could be any service's
				f.add(Login{URL: e.Value, Value: value, NamedIn: in.path, KeptIn: in.path})
			}
		}
		f.trustStore(in.get("systemProp."+TrustStore), in.get("systemProp."+TrustStore+"Password"))
		f.trustOptions(in.get("org.gradle.jvmargs"))
	}
}

// javaStores adds those that Java may trust by itself, or by a variable.
func (f *finder) javaStores() {
	for _, variable := range []string{"JAVA_TOOL_OPTIONS", "JAVA_OPTS", "MAVEN_OPTS", "GRADLE_OPTS"} {
		f.trustOptions(f.Env[variable])
	}
	if home := f.Env["JAVA_HOME"]; home != "" {
		f.trustStore(path.Join(home, "lib/security/cacerts"), "")
	}
	f.trustStore("/etc/ssl/certs/java/cacerts", "")
	f.trustStore("/etc/pki/java/cacerts", "")
}

func (f *finder) trustOptions(options string) {
	values := map[string]string{}
	for option := range strings.FieldsSeq(options) {
		name, value, _ := strings.Cut(strings.Trim(option, `"'`), "=")
		values[name] = strings.Trim(value, `"'`)
	}
	f.trustStore(values["-D"+TrustStore], values["-D"+TrustStore+"Password"])
}

func (f *finder) trustStore(name, password string) {
	if path.IsAbs(name) {
		f.Trust.JavaStores = append(f.Trust.JavaStores, JavaStore{name, password})
	}
}
