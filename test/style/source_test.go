// Package style holds the source to the rules of CONTRIBUTING.md that no linter knows.
package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

const (
	checkout = "../.."
	module   = "github.com/agentd/agentd/"
)

// source is a Go file that people edit.
type source struct {
	*ast.File
	// name is its path in the checkout.
	name      string
	positions *token.FileSet
}

func (s source) folder() string { return path.Dir(s.name) }
func (s source) isTest() bool   { return strings.HasSuffix(s.name, "_test.go") }

func (s source) line(node ast.Node) int { return s.positions.Position(node.Pos()).Line }

func sources(t *testing.T) []source {
	t.Helper()
	var found []source
	err := fs.WalkDir(os.DirFS(checkout), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == ".git", name == "bin", entry.Name() == "testdata":
			if entry.IsDir() {
				return fs.SkipDir
			}
		case path.Ext(name) == ".go":
			file := parse(t, name, nil)
			if !ast.IsGenerated(file.File) {
				found = append(found, file)
			}
		}
		return nil
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d Go files: %v", len(found), err)
	}
	return found
}

// parse reads the file unless it is given its text.
func parse(t *testing.T, name string, text []byte) source {
	t.Helper()
	var err error
	if text == nil {
		text, err = os.ReadFile(path.Join(checkout, name))
		if err != nil {
			t.Fatal(err)
		}
	}
	file := source{name: name, positions: token.NewFileSet()}
	file.File, err = parser.ParseFile(file.positions, name, text, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return file
}
