package golden

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// Whatever another module can import is a promise.
func TestExportedNames(t *testing.T) {
	var lines []string
	module := os.DirFS("../..")
	err := fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if base := entry.Name(); entry.IsDir() && (slices.Contains([]string{"internal", "testdata", "bin"}, base) || base[0] == '.' && name != ".") {
			return fs.SkipDir
		} else if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.SkipObjectResolution)
		if err == nil && file.Name.Name != "main" {
			for _, line := range exportsOf(file) {
				lines = append(lines, path.Dir(name)+": "+line)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	Lines(t, "testdata/api.txt", lines, "breaks the programs that import it")
}

func exportsOf(file *ast.File) (lines []string) {
	for _, decl := range file.Decls {
		switch d := decl.(type) {
		case *ast.FuncDecl:
			receiver := strings.Join(typesOf(d.Recv), "")
			if d.Name.IsExported() && receiver == "" {
				lines = append(lines, "func "+d.Name.Name+signature(d.Type))
			} else if d.Name.IsExported() && token.IsExported(strings.TrimPrefix(receiver, "*")) {
				lines = append(lines, "method ("+receiver+") "+d.Name.Name+signature(d.Type))
			}
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				if s, ok := spec.(*ast.TypeSpec); ok && s.Name.IsExported() {
					lines = append(lines, typeLines(s)...)
				} else if s, ok := spec.(*ast.ValueSpec); ok {
					lines = append(lines, valueLines(d.Tok, s)...)
				}
			}
		}
	}
	return lines
}

func typeLines(s *ast.TypeSpec) []string {
	structure, ok := s.Type.(*ast.StructType)
	if !ok {
		return []string{"type " + s.Name.Name + " " + spell(s.Type)}
	}
	lines := []string{"type " + s.Name.Name + " struct"}
	for _, field := range structure.Fields.List {
		if field.Names == nil {
			lines = append(lines, "field "+s.Name.Name+" embeds "+spell(field.Type))
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, "field "+s.Name.Name+"."+name.Name+" "+spell(field.Type))
			}
		}
	}
	return lines
}

func valueLines(kind token.Token, s *ast.ValueSpec) (lines []string) {
	for i, name := range s.Names {
		line := kind.String() + " " + name.Name
		if s.Type != nil {
			line += " " + spell(s.Type)
		}
		if kind == token.CONST && i < len(s.Values) {
			line += " = " + spell(s.Values[i])
		}
		if name.IsExported() {
			lines = append(lines, line)
		}
	}
	return lines
}

// spell leaves out the names of parameters, which are no promise.
func spell(e ast.Expr) string {
	if f, ok := e.(*ast.FuncType); ok {
		return "func" + signature(f)
	}
	return types.ExprString(e)
}

func signature(f *ast.FuncType) string {
	text := "(" + strings.Join(typesOf(f.Params), ", ") + ")"
	if f.Results != nil {
		text += " (" + strings.Join(typesOf(f.Results), ", ") + ")"
	}
	return text
}

func typesOf(fields *ast.FieldList) (list []string) {
	if fields != nil {
		for _, field := range fields.List {
			list = append(list, slices.Repeat([]string{spell(field.Type)}, max(1, len(field.Names)))...)
		}
	}
	return list
}
