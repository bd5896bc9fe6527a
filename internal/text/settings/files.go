package settings

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// File is where a tool looks for the user's settings.
type File struct {
	Path   string
	Format Format
	// Folder says that Path is a folder. Each file in it has the format, if there is one.
	Folder bool
}

// TakesLogins reports whether a command such as npm login saves a token in the file.
func (f File) TakesLogins() bool {
	return f.Format == Npm || f.Format == Yarn || f.Format == GH && path.Base(f.Path) == "hosts.yml"
}

// Variables are those that move a file.
var Variables = []string{
	"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE",
	"UV_CONFIG_FILE", "CARGO_HOME", "GRADLE_USER_HOME", "GH_CONFIG_DIR", "GOENV",
}

// Files lists the files that the tools read for a user with this home folder and environment. They need not exist.
func Files(home string, env map[string]string) (files []File) {
	moved := func(variable, usual string) string {
		if path.IsAbs(env[variable]) {
			return path.Clean(env[variable])
		}
		return usual
	}
	add := func(format Format, names ...string) {
		for _, name := range names {
			if name != "" {
				files = append(files, File{Path: path.Clean(name), Format: format})
			}
		}
	}
	config := moved("XDG_CONFIG_HOME", home+"/.config")
	cargo := moved("CARGO_HOME", home+"/.cargo")
	gradle := moved("GRADLE_USER_HOME", home+"/.gradle")
	gh := moved("GH_CONFIG_DIR", config+"/gh")

	add(Git, home+"/.gitconfig", config+"/git/config", moved("GIT_CONFIG_GLOBAL", ""))
	add(Plain, config+"/git/ignore", config+"/git/attributes")
	// yarn reads ~/.npmrc whatever the variables say.
	add(Npm, home+"/.npmrc", moved("NPM_CONFIG_USERCONFIG", ""), moved("npm_config_userconfig", ""))
	add(Npm, config+"/pnpm/rc", config+"/pnpm/auth.ini")
	add(Pnpm, config+"/pnpm/config.yaml")
	add(Yarn1, home+"/.yarnrc")
	add(Yarn, home+"/.yarnrc.yml")
	add(Pip, home+"/.pip/pip.conf", config+"/pip/pip.conf", moved("PIP_CONFIG_FILE", ""))
	add(UV, config+"/uv/uv.toml", moved("UV_CONFIG_FILE", ""))
	// cargo looks in each folder above the project too, and so in ~/.cargo wherever its home is.
	add(Cargo, home+"/.cargo/config.toml", home+"/.cargo/config")
	if cargo != home+"/.cargo" {
		add(Cargo, cargo+"/config.toml", cargo+"/config")
	}
	add(Maven, home+"/.m2/settings.xml", home+"/.m2/toolchains.xml")
	add(Gradle, gradle+"/gradle.properties")
	add(GradleScript, gradle+"/init.gradle", gradle+"/init.gradle.kts")
	add(Go, moved("GOENV", config+"/go/env"))
	add(GH, gh+"/config.yml", gh+"/hosts.yml")
	return append(files, File{Path: path.Clean(gradle + "/init.d"), Format: GradleScript, Folder: true})
}

// Redirect says how a tool is made to read one file in place of its usual ones.
type Redirect struct {
	Variables []string
	Format    Format
	// Files are those that it reads otherwise, in that order.
	Files []string
}

// Redirects lists the tools that have such a variable. uv's would also turn the project's settings off.
func Redirects(home string, env map[string]string) []Redirect {
	config := home + "/.config"
	if path.IsAbs(env["XDG_CONFIG_HOME"]) {
		config = env["XDG_CONFIG_HOME"]
	}
	list := []Redirect{
		{[]string{"GIT_CONFIG_GLOBAL"}, Git, []string{config + "/git/config", home + "/.gitconfig"}},
		{[]string{"NPM_CONFIG_USERCONFIG", "npm_config_userconfig"}, Npm, []string{home + "/.npmrc"}},
		{[]string{"PIP_CONFIG_FILE"}, Pip, []string{home + "/.pip/pip.conf", config + "/pip/pip.conf"}},
		{[]string{"GOENV"}, Go, []string{config + "/go/env"}},
	}
	for i, redirect := range list {
		for _, variable := range redirect.Variables {
			if env[variable] != "" {
				list[i].Files = []string{env[variable]}
			}
		}
	}
	return list
}

// ErrNotRegular is the error for a folder, a pipe or a device where a file of settings should be.
var ErrNotRegular = errors.New("it is not a regular file")

// Read returns as much of a file as [Strip] needs. It does not hang on a pipe.
func Read(name string) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: name, Err: ErrNotRegular}
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}
