// Command sqlite-query runs one untrusted statement on an SQLite database, read-only, and prints
// the result as CSV. Limits on time and output are left to its caller.
//
// It links the library without the sqlite3 shell, whose additions are what reach other files.
package main

import (
	"database/sql/driver"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mattn/go-sqlite3"
)

// Sorts stay in memory, and memory is bounded, so a query fills neither it nor the disk.
const setup = "PRAGMA temp_store = MEMORY; PRAGMA hard_heap_limit = 268435456; PRAGMA trusted_schema = OFF"

// recursive is SQLITE_RECURSIVE, which the driver does not export.
const recursive = 33

// pragmas only describe the database. Full-text tables use the last two themselves.
var pragmas = []string{
	"table_list", "table_info", "table_xinfo", "index_list", "index_info", "index_xinfo", "foreign_key_list",
	"data_version", "page_size",
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: sqlite-query DATABASE SQL")
		os.Exit(2)
	}
	if err := query(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "sqlite-query:", err)
		os.Exit(1)
	}
}

func query(path, statement string) error {
	// Of several statements the driver would silently run only one.
	statement = strings.TrimRight(statement, "; \t\r\n")
	if statement == "" || strings.Contains(statement, ";") {
		return errors.New("give one statement, and write a semicolon within text as char(59)")
	}
	conn, err := open(path)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	defer conn.Close()
	rows, err := conn.Query(statement, nil)
	if err != nil {
		return err
	}
	defer rows.Close()
	return write(rows.(*sqlite3.SQLiteRows))
}

func open(path string) (*sqlite3.SQLiteConn, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	name := url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro"}
	opened, err := new(sqlite3.SQLiteDriver).Open(name.String())
	if err != nil {
		return nil, err
	}
	conn := opened.(*sqlite3.SQLiteConn)
	if _, err := conn.Exec(setup, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	conn.RegisterAuthorizer(func(action int, first, second, _ string) int {
		if allowed(action, strings.ToLower(first), strings.ToLower(second)) {
			return sqlite3.SQLITE_OK
		}
		return sqlite3.SQLITE_DENY
	})
	return conn, nil
}

// allowed judges each action of a statement as it is compiled. VACUUM counts as an ATTACH.
func allowed(action int, first, second string) bool {
	switch action {
	case sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, recursive:
		return true
	case sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE:
		// Virtual tables compile these even to be read. Running one fails on the read-only file.
		return true
	case sqlite3.SQLITE_FUNCTION:
		// Both take the address of code, by file name or by pointer.
		return second != "load_extension" && second != "fts3_tokenizer"
	case sqlite3.SQLITE_PRAGMA:
		return slices.Contains(pragmas, first)
	}
	return false
}

func write(rows *sqlite3.SQLiteRows) error {
	// Knowing the declared types, the driver would rewrite dates, and zero those it cannot parse.
	clear(rows.DeclTypes())
	out := csv.NewWriter(os.Stdout)
	defer out.Flush()
	record := slices.Clone(rows.Columns())
	if len(record) == 0 {
		// Nothing to print, but running it yields SQLite's own refusal. It may be a mere comment.
		if err := rows.Next(nil); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		return errors.New("the statement is not a query")
	}
	values := make([]driver.Value, len(record))
	for {
		if err := out.Write(record); err != nil {
			return err
		}
		err := rows.Next(values)
		if errors.Is(err, io.EOF) {
			out.Flush()
			return out.Error()
		}
		if err != nil {
			return err
		}
		for i, value := range values {
			record[i] = text(value)
		}
	}
}

func text(value driver.Value) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []byte:
		return fmt.Sprintf("x'%x'", value)
	}
	return fmt.Sprint(value)
}
