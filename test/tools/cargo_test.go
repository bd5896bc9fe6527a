//go:build e2e

package tools

import (
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestCargo(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{
		"../.cargo/config.toml": "[registry]\nglobal-credential-providers = [\"cargo:token\"]\n\n" +
			"[registries.company]\nindex = \"sparse+@URL@/index/\"\n",
		"../.cargo/credentials.toml": "[registries.company]\ntoken = \"@TOKEN@\"\n",
		"Cargo.toml":                 crateManifest("app"),
	})
	d.registry.serve("/index/config.json", "application/json", d.fill(`{"dl": "@URL@/crates", "auth-required": true}`))
	d.workWith(tool{
		publish: d.publishToCargo,
		add: func(names []string) string {
			d.Write("src/main.rs", "fn main() {\n"+each(names, "    println!(\"{}\", NAME::WORDS);\n")+"}\n")
			return "cargo add --registry company " + last(names) + "; cargo run"
		},
		offline:  "cargo clean; cargo run --frozen",
		locked:   "cargo clean; cargo run --locked",
		lockFile: "Cargo.lock",
	})
}

func crateManifest(name string) string {
	return named(name, "[package]\nname = \"NAME\"\nversion = \"1.0.0\"\nedition = \"2021\"\n")
}

func (d *desk) publishToCargo(name string) string {
	crate := files{
		name + "-1.0.0/Cargo.toml": crateManifest(name),
		name + "-1.0.0/src/lib.rs": named(name, `pub const WORDS: &str = "NAME works";`),
	}.tarball(d.Case)
	path := "/crates/" + name + "/1.0.0/download"
	d.registry.serveArchive(path, crate)
	d.registry.serve(fmt.Sprintf("/index/%s/%s/%s", name[:2], name[2:4], name), "text/plain", fmt.Sprintf(
		`{"name": %q, "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`, name, sha256.Sum256(crate)))
	return path
}
