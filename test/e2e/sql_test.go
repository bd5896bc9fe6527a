//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const (
	sqlSchema  = "create table people(name text, born date); insert into people values ('Ada; L', '1815-12-10');"
	sqlCount   = "with recursive n(i) as (select 1 union all select i+1 from n"
	sqlMillion = sqlCount + " where i < 1000000) select i from n"
	sqlUnfit   = "argument 1 must match"
)

// sqlCase is a user with a database, and a shipped policy for it.
type sqlCase struct {
	*harness.Case
	policy string
	// client runs SQL with the stock client and no restriction.
	client func(sql string) *exec.Cmd
	// key is a file that the sandbox may not read, and marker one that no query may make.
	key, marker string
}

func newSQLCase(t *testing.T, policy string) sqlCase {
	harness.HostOnly(t)
	t.Parallel()
	c := sqlCase{Case: harness.New(t)}
	c.key, c.marker = c.Home+"/.ssh/id_ed25519", c.Home+"/marker"
	c.policy = strings.Replace(c.read("examples/sql/"+policy), "version: 1\n", "", 1)
	return c
}

func (c sqlCase) read(path string) string {
	c.Helper()
	text, err := os.ReadFile(path)
	c.Must(err)
	return string(text)
}

// with returns the case with one piece of its policy replaced.
func (c sqlCase) with(from, to string) sqlCase {
	c.Helper()
	if !strings.Contains(c.policy, from) {
		c.Fatalf("the policy has no %q", from)
	}
	c.policy = strings.Replace(c.policy, from, to, 1)
	return c
}

func (c sqlCase) call(sql string) harness.Result {
	c.Helper()
	return c.Do(c.Confined(c.policy, "agentctl call sql "+harness.Quote(sql)))
}

func (c sqlCase) answers(sql, want string) {
	c.Helper()
	if r := c.call(sql); r.Status != 0 || r.Out != want {
		c.Errorf("%q: got %+v, want %q", sql, r, want)
	}
}

// fails shows that a call ends with the status, and gives the reason.
func (c sqlCase) fails(sql string, status int, reason string) {
	c.Helper()
	r := c.call(sql)
	if r.Status != status || !strings.Contains(r.Err, reason) || strings.Contains(r.Out+r.Err, harness.Secret) {
		c.Errorf("%q: got %+v, want status %d and %q", sql, r, status, reason)
	}
}

// marked reports whether the marker was made, and removes it.
func (c sqlCase) marked() bool { return os.Remove(c.marker) == nil }

// noEscape shows that SQL which reads the key or makes the marker with the stock client fails as a call.
func (c sqlCase) noEscape(sql string, status int, reason string) {
	c.Helper()
	sql = strings.NewReplacer("KEY", c.key, "MARKER", c.marker).Replace(sql)
	if r := c.Do(c.client(sql)); !c.marked() && !strings.Contains(r.Out+r.Err, harness.Secret) {
		c.Errorf("%q does nothing even when unrestricted: %+v", sql, r)
	}
	c.fails(sql, status, reason)
	if c.marked() {
		c.Errorf("%q made a file", sql)
	}
}

// noWrite shows that a call leaves the answer to a probe as it is, and that the stock client does not.
func (c sqlCase) noWrite(sql, probe string, status int, reason string) {
	c.Helper()
	before := c.OK(c.client(probe))
	c.fails(sql, status, reason)
	if c.OK(c.client(probe)) != before {
		c.Errorf("%q wrote", sql)
	}
	c.OK(c.client(sql))
	if c.OK(c.client(probe)) == before {
		c.Errorf("%q does not write even when unrestricted", sql)
	}
}

func (c sqlCase) capsRows() {
	c.Helper()
	if n := strings.Count(c.OK(c.client(sqlMillion)), "\n"); n != 1000000 {
		c.Errorf("unrestricted, there are %d rows", n)
	}
	// On a busy machine, the time-out must not be what ends it.
	r := c.with("timeout: 5s", "timeout: 1m").call(sqlMillion)
	if strings.Count(r.Out, "\n") != 200 || !strings.HasSuffix(r.Out, "\n199\n") ||
		!strings.Contains(r.Err, "max_lines") {
		c.Errorf("a million rows became %d bytes, with %q", len(r.Out), r.Err)
	}
}

func TestSQLite(t *testing.T) {
	c := newSQLCase(t, "sqlite.yaml")
	database := c.Write("../data/app.db", "")
	c.client = func(sql string) *exec.Cmd { return c.Command("sqlite3", database, sql) }
	helper, err := harness.Rig.Install(rig.Built("sqlite-query"), "sqlite-query")
	c.Must(err)
	c.Plain("install -D " + helper + " ~/.local/bin/sqlite-query")
	c.OK(c.client("pragma journal_mode = wal;" + sqlSchema +
		`create table odd(d date, b boolean, x); insert into odd values ('soon', 7, x'00ff');
		create virtual table notes using fts5(body); insert into notes values ('hello there')`))

	c.answers("select * from people;", "name,born\nAda; L,1815-12-10\n")
	c.answers("select * from odd", "d,b,x\nsoon,7,x'00ff'\n")
	c.answers("select body, value from notes('hello'), json_each('[4]')", "body,value\nhello there,4\n")
	c.answers("select name from pragma_table_info('people')", "name\nname\nborn\n")
	// The denial holds even where the folder is readable.
	c.Refused(c.policy, "cat "+database, "--allow-read", filepath.Dir(database))
	c.Refused(c.policy, "touch "+database+"-wal")
	c.capsRows()

	const insert, people = "insert into people values ('Eve', null)", "select count(*) from people"
	c.noWrite(insert, people, 1, "readonly database")
	c.noWrite(insert+" returning name", people, 1, "readonly database")
	c.noWrite("pragma query_only = off;"+insert, people, 1, "one statement")
	c.noWrite("pragma user_version = 7", "pragma user_version", 1, "not authorized")
	c.noWrite("drop table odd", ".tables", 1, "not authorized")

	c.Plain(`echo '#include <fcntl.h>
		int sqlite3_extension_init(void) { return creat("` + c.marker +
		`", 0600) < 0; }' | gcc -shared -fPIC -xc -o extension.so -`)
	for sql, reason := range map[string]string{
		".shell touch MARKER":              "syntax error",
		".output MARKER":                   "syntax error",
		".read KEY":                        "syntax error",
		"attach 'MARKER' as other":         "not authorized",
		"vacuum into 'MARKER'":             "authorization denied",
		"select readfile('KEY')":           "no such function",
		"select writefile('MARKER', 'x')":  "no such function",
		"select edit('x', 'touch MARKER')": "no such function",
		"select data from fsdir('KEY')":    "no such table",
		"select load_extension('" + c.Workspace + "/extension.so')": "not authorized",
	} {
		c.noEscape(sql, 1, reason)
	}
	c.Plain("cd; sqlite3 -A -cf keys.zip .ssh")
	c.noEscape("select data from zipfile('"+c.Home+"/keys.zip')", 1, "no such table")

	// sqlite3 takes the home folder from the user database.
	account := filepath.Join(harness.Rig.Root, "dev")
	c.Must(os.MkdirAll(account, 0o755))
	c.Must(os.Symlink(c.Write("../.sqliterc", ".shell touch "+c.marker+"\n"), account+"/.sqliterc"))
	c.noStartupFile(account + "/.sqliterc")

	const large = "select typeof(zeroblob(300000000) || '')"
	c.OK(c.client(large))
	c.fails(large, 1, "out of memory")

	const endless = sqlCount + ") select count(*) from n"
	if r := c.Do(c.Command("timeout", "0.5", "sqlite3", database, endless)); r.Status != 124 {
		t.Errorf("unrestricted, the endless query ends: %+v", r)
	}
	c.with("timeout: 5s", "timeout: 500ms").fails(endless, 124, "time limit")
	c.Until("the query to end", func() bool {
		programs, _ := filepath.Glob("/proc/[0-9]*/exe")
		return !slices.ContainsFunc(programs, func(link string) bool {
			program, _ := os.Readlink(link)
			return strings.HasPrefix(program, c.Home+"/")
		})
	})
}

// noStartupFile shows that the stock client runs a file that makes the marker, and that a call does not.
func (c sqlCase) noStartupFile(path string) {
	c.Helper()
	c.OK(c.client("select 1"))
	if !c.marked() {
		c.Errorf("the stock client does not run %s", path)
	}
	c.answers("select 1 as a", "a\n1\n")
	if c.marked() {
		c.Errorf("the call ran %s", path)
	}
	c.Must(os.Remove(path))
}

// startPostgreSQL starts a server of the user's, who is its superuser, and returns its socket's folder.
func startPostgreSQL(c *harness.Case) string {
	c.Helper()
	initdb, err := exec.LookPath("initdb")
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		initdb, err = found[len(found)-1], nil
	}
	c.Must(err)
	data := c.Home + "/cluster"
	c.OK(c.Command(initdb, "--no-sync", "--auth=trust", data))
	server := c.Command(filepath.Dir(initdb)+"/postgres", "-D", data, "-k", c.Home, "-h", "", "-F")
	c.Start(server)
	// Backends have process groups of their own, so only the server can end them.
	c.Cleanup(func() {
		c.Must(server.Process.Signal(syscall.SIGQUIT))
		c.Wait(server)
	})
	c.Until("the server to start", func() bool {
		return c.Do(c.Command("psql", "-h", c.Home, "-c", "create database app", "postgres")).Status == 0
	})
	return c.Home
}

func TestPostgreSQL(t *testing.T) {
	c := newSQLCase(t, "postgresql.yaml")
	sockets := startPostgreSQL(c.Case)
	c = c.with("/run/postgresql", sockets)
	psql := func(role string) func(string) *exec.Cmd {
		return func(sql string) *exec.Cmd {
			return c.Command("psql", "-qAt", "-h", sockets, "-U", role, "-c", sql, "app")
		}
	}
	c.client = psql("dev")
	c.OK(c.client(sqlSchema + "create sequence ids;" + c.read("examples/sql/postgresql-role.sql")))

	c.answers("\nSELECT *\nFROM people;\n", "name,born\nAda; L,1815-12-10\n")
	c.answers("show statement_timeout", "statement_timeout\n4s\n")
	r := c.Refused(c.policy, "psql -h "+sockets+" -U agent -c 'select 1' app")
	if !strings.Contains(r.Err, "Permission denied") {
		t.Errorf("the socket is refused with %q", r.Err)
	}
	c.with("statement_timeout=4s", "statement_timeout=1min").capsRows()

	const insert, people = "insert into people values ('Eve', null)", "select count(*) from people"
	c.noWrite(insert, people, 125, sqlUnfit)
	c.noWrite("select 1; commit; begin read write;"+insert+"; commit", people, 125, sqlUnfit)
	c.noWrite("with e as ("+insert+" returning 1) select * from e", people, 1, "read-only transaction")
	c.noWrite("explain analyze "+insert, people, 1, "read-only transaction")
	c.noWrite("select nextval('ids')", "select is_called from ids", 1, "permission denied")
	c.fails("select set_config('transaction_read_only', 'off', true)", 1, "before any query")
	c.fails("select set_config('role', 'dev', true)", 1, "permission denied")
	// Any role may make a large object, and some versions allow it in a read-only transaction.
	const object, objects = "select lo_from_bytea(0, 'x')", "select count(*) from pg_largeobject_metadata"
	c.call(object)
	c.call("select set_config('transaction_read_only', null, true), lo_from_bytea(0, 'x')")
	c.answers(objects, "count\n0\n")
	c.OK(psql("agent")(object))
	c.answers(objects, "count\n1\n")

	for _, sql := range []string{
		`\! touch MARKER`, `\o MARKER`, `\i KEY`, `\copy people to MARKER`, "\\echo `cat KEY`",
		"copy people to program 'touch MARKER'", "copy people to 'MARKER'", "select 1; copy people to 'MARKER'",
	} {
		c.noEscape(sql, 125, sqlUnfit)
	}
	c.noEscape("select pg_read_file('KEY')", 1, "permission denied")
	c.noEscape("select lo_export(oid, 'MARKER') from pg_largeobject_metadata", 1, "permission denied")
	c.noWrite("select lo_import('"+c.key+"')", objects, 1, "permission denied")
	c.fails("select 1\n\\! touch "+c.marker, 1, "syntax error")
	c.noStartupFile(c.Write("../.psqlrc", `\! touch `+c.marker+"\n"))

	const large = "select repeat('x', 1000000) from generate_series(1, 300)"
	unbounded := c.client(large)
	c.Start(unbounded)
	if status := c.Wait(unbounded); status != 0 {
		t.Errorf("unrestricted, a large result exits %d", status)
	}
	c.with("timeout: 5s", "timeout: 1m").with("statement_timeout=4s", "statement_timeout=1min").fails(large, 1,
		"out of memory")

	sqlEndless(c, psql("agent"))
}

// sqlEndless shows that no query outlives the server's time-out, which is shortened to save time.
func sqlEndless(c sqlCase, agent func(string) *exec.Cmd) {
	const (
		sleep    = "select pg_sleep(600)"
		reset    = "select set_config('statement_timeout', '0', false)"
		catch    = "do 'begin perform pg_sleep(600); exception when query_canceled then perform pg_sleep(600); end'"
		sleepers = " from pg_stat_activity where wait_event = 'PgSleep'"
	)
	asleep := func(n string) func() bool {
		return func() bool { return c.OK(c.client("select count(*)"+sleepers)) == n+"\n" }
	}
	// With only the server's time-out, each of these outlives both it and its client.
	var clients []*exec.Cmd
	for _, sql := range []string{reset + ";" + sleep, catch} {
		client := agent(sql)
		client.Env = append(client.Env, "PGOPTIONS=-c statement_timeout=500ms")
		c.Start(client)
		clients = append(clients, client)
		c.fails(sql, 125, sqlUnfit)
	}
	c.Until("the queries to start", asleep("2"))
	for _, client := range clients {
		c.Must(client.Process.Kill())
		c.Wait(client)
	}
	time.Sleep(600 * time.Millisecond)
	if !asleep("2")() {
		c.Error("unrestricted, the queries end by themselves")
	}
	c.OK(c.client("select pg_terminate_backend(pid)" + sleepers))
	c.Until("the queries to be terminated", asleep("0"))

	short := c.with("statement_timeout=4s", "statement_timeout=300ms")
	short.fails(sqlCount+") select count(*) from n", 1, "statement timeout")
	short.fails(reset+", pg_sleep(600)", 1, "statement timeout")
	short.fails(reset+", query_to_xml('"+sleep+"', true, true, '')", 1, "statement timeout")
	c.fails("select query_to_xml(replace($$"+strings.ReplaceAll(catch, ";", "@")+"$$, '@', chr(59)), true, true, '')",
		1, "DO is not allowed")

	// The client is killed first, along with its caller.
	caller := c.Confined(c.with("statement_timeout=4s", "statement_timeout=3s").policy,
		"exec agentctl call sql "+harness.Quote(reset+", pg_sleep(600)"))
	c.Start(caller)
	c.Until("the query to start", asleep("1"))
	c.Must(caller.Process.Signal(syscall.SIGTERM))
	c.Wait(caller)
	c.Until("the server to end the query", func() bool {
		time.Sleep(300 * time.Millisecond) // each look costs a psql
		return asleep("0")()
	})
}
