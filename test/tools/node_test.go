//go:build e2e

package tools

import (
	"crypto/sha1"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"testing"
)

const npmLogin = "registry=@URL@/npm/\n//@HOST@/npm/:_authToken=@TOKEN@\n"

func TestNpm(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{"../.npmrc": npmLogin + "cafile=@HOME@/certs/company.pem\n"})
	d.workWith(nodeTool(d, "npm install", "npm ci", "package-lock.json"))
}

func TestNpmAndPnpmWithoutAView(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{"../.npmrc": npmLogin + "cafile=@HOME@/certs/company.pem\n"})
	npm := nodeTool(d, "npm install", "npm ci", "package-lock.json")
	npm.publish(fresh)
	for _, script := range []string{npm.add([]string{fresh}), "pnpm view @company/fresh version"} {
		d.Allowed("view: shared", script, d.online())
		if len(d.registry.takeRequests()) == 0 {
			t.Errorf("%q did not ask the private registry", script)
		}
	}
}

// This user has installed yarn in the home folder, and has a registry for the company's scope alone.
func TestYarn(t *testing.T) {
	d := newDesk(t)
	d.Plain("mkdir -p ~/.npm-global/bin ~/.npm-global/lib/node_modules; cd ~/.npm-global\n" +
		"cp -r " + installed + "/node/lib/node_modules/yarn lib/node_modules\n" +
		"cp -P " + installed + "/node/bin/yarn bin")
	d.writeAll(files{
		"../.npmrc":  "prefix=@HOME@/.npm-global\n@company:" + npmLogin,
		"../.yarnrc": "cafile \"@HOME@/certs/company.pem\"\n",
	})
	d.workWith(nodeTool(d, "yarn add", "yarn install --frozen-lockfile", "yarn.lock"))
}

// pnpm refuses to add to a node_modules that was made from another store, so both sides must choose the same.
func TestPnpm(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{"../.npmrc": npmLogin})
	d.Env = append(d.Env, d.fill("NODE_EXTRA_CA_CERTS=@HOME@/certs/company.pem"))
	d.workWith(nodeTool(d, "pnpm add", "pnpm install --frozen-lockfile", "pnpm-lock.yaml"))
	d.Plain("test ! -e .pnpm-store")
}

func nodeTool(d *desk, add, install, lockFile string) tool {
	d.writeAll(files{
		"package.json": `{"name": "app", "version": "1.0.0", "private": true}`,
		"app.js":       `for (const name in require("./package.json").dependencies) console.log(require(name))`,
	})
	return tool{
		publish:  d.publishToNpm,
		add:      func(names []string) string { return add + " @company/" + last(names) + "; node app.js" },
		offline:  "rm -r node_modules; " + install + " --offline; node app.js",
		locked:   "rm -r node_modules; " + install + "; node app.js",
		lockFile: lockFile,
	}
}

func (d *desk) publishToNpm(name string) string {
	manifest := named(name, `"name": "@company/NAME", "version": "1.0.0"`)
	tarball := files{
		"package/package.json": "{" + manifest + "}",
		"package/index.js":     named(name, `module.exports = "NAME works"`),
	}.tarball(d.Case)
	path := named(name, "/npm/@company/NAME/-/NAME-1.0.0.tgz")
	d.registry.serveArchive(path, tarball)
	integrity := sha512.Sum512(tarball)
	d.registry.serve("/npm/@company%2f"+name, "application/json", fmt.Sprintf(`{
		"name": "@company/%s", "dist-tags": {"latest": "1.0.0"},
		"versions": {"1.0.0": {%s, "dist": {"tarball": %q, "shasum": "%x", "integrity": "sha512-%s"}}}
	}`, name, manifest, d.registry.url+path, sha1.Sum(tarball), base64.StdEncoding.EncodeToString(integrity[:])))
	return path
}
