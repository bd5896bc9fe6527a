//go:build e2e

package tools

import "testing"

func TestGo(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{
		"../.config/go/env": "GOPROXY=@URL@/go\nGONOSUMDB=" + domain + "\n",
		"../.netrc":         "machine @HOST@\nlogin @ACCOUNT@\npassword @TOKEN@\n",
		"go.mod":            "module app\n\ngo 1.21\n",
		"main.go":           "package main\n\nfunc main() {}\n",
	})
	const build = "go build -o build/app; build/app 2>&1"
	d.workWith(tool{
		publish: d.publishToGo,
		add: func(names []string) string {
			name := last(names)
			d.Write(name+".go", named(name, "package main\n\nimport _ \""+domain+"/NAME\"\n"))
			// Once the build cache is warm, the runtime needs no compiling.
			warm := "test $(go list -f '{{.Stale}}' runtime) = false; "
			if name == cached {
				warm = ""
			}
			return warm + "go get " + domain + "/" + name + "; " + build
		},
		offline:  "rm -r build; " + build,
		locked:   "rm -r build; go mod verify; " + build,
		lockFile: "go.sum",
	})
}

func (d *desk) publishToGo(name string) string {
	module := domain + "/" + name
	versions := "/go/" + module + "/@v/"
	goMod := "module " + module + "\n\ngo 1.21\n"
	d.registry.serve(versions+"list", "text/plain", "v1.0.0\n")
	d.registry.serve(versions+"v1.0.0.info", "application/json", `{"Version": "v1.0.0"}`)
	d.registry.serve(versions+"v1.0.0.mod", "text/plain", goMod)
	d.registry.serveArchive(versions+"v1.0.0.zip", files{
		module + "@v1.0.0/go.mod":   goMod,
		module + "@v1.0.0/words.go": named(name, "package NAME\n\nfunc init() { println(\"NAME works\") }\n"),
	}.zip(d.Case))
	return versions + "v1.0.0.zip"
}
