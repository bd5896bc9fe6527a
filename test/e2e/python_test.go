//go:build e2e

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

// The modules of Python's own suite that are about files, signals and sockets.
var (
	quickPythonTests = strings.Fields("fcntl fileio glob os pathlib posix resource shutil stat tempfile threadsignals")
	slowPythonTests  = strings.Fields(`eintr epoll faulthandler file file_eintr filecmp fileinput genericpath io ioctl
		largefile mmap openpty poll posixpath pty select selectors signal socket socketserver subprocess tarfile
		unicode_file unicode_file_functions wait3 wait4 zipfile`)
)

// refusedPythonTests need what the default policy refuses.
var refusedPythonTests = []string{
	"test.test_os.Pep383Tests.test_listdir", // it lists the root folder
}

// pythonRunner saves the outcome of each test of a module. The suite's own reporter fails on threaded tests.
const pythonRunner = `
import json, sys, unittest
from test import support

module = sys.argv[1]
support.verbose = 0
support.use_resources = ["network"] if module == "socketserver" else []  # which stays on loopback

def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]

found = cases(unittest.defaultTestLoader.loadTestsFromName("test.test_" + module))
tests = [t for t in found if "ThreadedVSOCK" not in t.id()]  # no network namespace holds such a connection
results = {t.id(): {"outcome": "passed"} for t in tests}
run = unittest.TestResult()
unittest.TestSuite(tests).run(run)
for outcome, group in ("skipped", run.skipped), ("failed", run.failures + run.errors):
    for test, why in group:
        results[getattr(test, "test_case", test).id()] = {"outcome": outcome, "why": why}
json.dump(results, open("results.json", "w"))
`

type pythonResult struct{ Outcome, Why string }

func TestExactPythonSuite(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	modules := quickPythonTests
	if *full {
		modules = slices.Concat(modules, slowPythonTests)
	}
	for _, module := range modules {
		t.Run(module, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			c.Write("runner.py", pythonRunner)
			script := "/usr/bin/python3 runner.py " + module
			if module == "ioctl" { // it needs a terminal
				script = "script -qec " + harness.Quote(script) + " /dev/null"
			}
			c.Plain(script)
			want := pythonResults(c)
			c.Allowed("", script)
			got := pythonResults(c)
			counts := map[string]int{}
			for name, plain := range want {
				switch {
				case got[name].Outcome == plain.Outcome:
					counts[plain.Outcome]++
				case slices.Contains(refusedPythonTests, name) && strings.Contains(got[name].Why, "PermissionError"):
					counts["refused"]++
				default:
					t.Errorf("%s: %s, and unconfined %s\n%s", name, got[name].Outcome, plain.Outcome, got[name].Why)
				}
			}
			t.Log(counts)
			if counts["passed"] == 0 || len(got) != len(want) {
				t.Errorf("%d tests ran, and unconfined %d", len(got), len(want))
			}
		})
	}
}

// pythonResults reads the results of a run, and removes them.
func pythonResults(c *harness.Case) (results map[string]pythonResult) {
	c.Helper()
	c.Must(json.Unmarshal([]byte(c.Plain("cat results.json; rm results.json")), &results))
	return results
}
