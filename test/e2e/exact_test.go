//go:build e2e

package e2e

import (
	"flag"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

var full = flag.Bool("full", false, "run the long form of the TestExact tests")

// Ruby handles SIGCHLD without SA_RESTART, and does not expect that to fail mkdir or rename.
func TestExactRakeBuilds(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("Rakefile", `
parts = (1..24).map do |n|
  task "part#{n}" do
    mkdir_p "out/#{n}/deep"
    File.write "out/#{n}/deep/source", n
    sh "cp", "out/#{n}/deep/source", "out/#{n}/copy"
    mv "out/#{n}/copy", "out/#{n}/result"
    rm_r "out/#{n}/deep"
  end
end
multitask default: parts
`)
	builds := 10
	if *full {
		builds = 200
	}
	for range builds {
		if out := c.Allowed("", "rm -rf out; rake -q -j4; ls out/*/result | wc -l", "--fail-on-denial"); out != "24\n" {
			t.Fatalf("the build made %s results", out)
		}
	}
}

func TestExactNodeWithFewDescriptors(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("save.js", `
const fs = require("fs/promises");
const names = Array.from({length: 300}, (_, n) => "file" + n);
Promise.allSettled(names.map(name => fs.writeFile(name, "new\n"))).then(results =>
  console.log(results.map(r => r.reason ? "old" : "new").join("\n")));
`)
	c.Plain("for n in $(seq 0 299); do echo old >file$n; done")
	said := c.Allowed("", "ulimit -n 64; node save.js")
	if held := c.Plain("for n in $(seq 0 299); do cat file$n; done"); held != said || !strings.Contains(said, "old") {
		t.Errorf("some writes must fail, and leave their files alone. Node said\n%s\nand the files hold\n%s",
			said, held)
	}
}

// The program has a handler that interrupts calls, so the broker may be tracing it when the tool comes.
func TestExactDebuggers(t *testing.T) {
	const program = `
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
static void handle(int signal) {}
int main(int count, char **arguments) {
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	raise(SIGUSR1);
	fclose(fopen("started", "w"));
	for (int i = 0; i < 9; i++) *(volatile char *)malloc(77) = 0;
	while (count > 1) usleep(1000), getppid();
}
`
	const running = "./program wait & until [ -e started ]; do sleep 0.01; done; "
	harness.HostOnly(t)
	t.Parallel()
	for name, use := range map[string]struct{ script, prints string }{
		"strace":          {"strace -f sh -c ./program", "--- SIGUSR1"},
		"strace attaches": {running + "strace -e inject=getppid:signal=KILL -p $!", "getppid("},
		"gdb":             {"gdb -nx -batch -ex run -ex backtrace ./program", "in main"},
		"gdb attaches":    {running + "gdb -nx -batch -p $! -ex backtrace -ex kill", "in main"},
		"LeakSanitizer":   {"cc -fsanitize=address program.c -o checked; ./checked", "detected memory leaks"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			c.Write("program.c", program)
			c.Plain("cc -g program.c -o program")
			wantText(c, c.Allowed("", "("+use.script+") 2>&1 || true"), use.prints)
		})
	}
}
