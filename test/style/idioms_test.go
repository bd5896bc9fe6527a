package style

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"
)

func TestIdioms(t *testing.T) {
	for _, file := range sources(t) {
		file.faults(func(node ast.Node, fault string) { t.Errorf("%s:%d: %s", file.name, file.line(node), fault) })
	}
}

func TestTheIdiomsAreRecognised(t *testing.T) {
	for code, faulty := range map[string]bool{
		"if err := f(); err != nil {}":     false,
		"if s.x, err = f(); err != nil {}": false,
		"if x, ok := m[k]; ok {}":          false,
		"x = cmp.Or(a, f())":               false,
		"a, b = b, a":                      false,
		"if f(); ok {}":                    true,
		"if s.x = f(); s.x > 0 {}":         true,
		"if x := f(); ok { g(x) }":         true,
		"x = map[bool]int{true: 1}[ok]":    true,
		"err = cmp.Or(f(), g())":           true,
		"a, b, c = 1, 2, 3":                true,
		"go func() { f(); g() }()":         true,
	} {
		found := false
		example := parse(t, "example.go", []byte("package p\nfunc _() {\n"+code+"\n}"))
		example.faults(func(ast.Node, string) { found = true })
		if found != faulty {
			t.Errorf("%s: taken for a fault: %v", code, found)
		}
	}
}

func (s source) faults(report func(ast.Node, string)) {
	for node := range ast.Preorder(s.File) {
		switch n := node.(type) {
		case *ast.IfStmt:
			if hidesEffect(n) {
				report(n, "this if does something besides deciding; give that a line of its own")
			}
		case *ast.SwitchStmt:
			if n.Init != nil && !defines(n.Init) {
				report(n, "this switch does something besides deciding; give that a line of its own")
			}
		case *ast.IndexExpr:
			if literal, ok := n.X.(*ast.CompositeLit); ok && isMap(literal) {
				report(n, "a map is made to be read once; use an if, a switch or a named table")
			}
		case *ast.CallExpr:
			if types.ExprString(n.Fun) == "cmp.Or" && steps(n.Args) > 1 {
				report(n, "cmp.Or makes every call, whatever the first returns; check each in turn")
			}
		case *ast.AssignStmt:
			if len(n.Rhs) > 2 {
				report(n, "several assignments share a line")
			}
		case *ast.BlockStmt:
			for i := 1; i < len(n.List); i++ {
				if s.line(n.List[i]) == s.line(n.List[i-1]) {
					report(n.List[i], "two statements share a line")
				}
			}
		}
	}
}

// hidesEffect allows the two usual forms: to define what the condition tests, and to assign an error and test it.
func hidesEffect(n *ast.IfStmt) bool {
	if n.Init == nil {
		return false
	}
	assignment, ok := n.Init.(*ast.AssignStmt)
	if !ok {
		return true
	}
	if !defines(assignment) {
		return types.ExprString(assignment.Lhs[len(assignment.Lhs)-1]) != "err" ||
			types.ExprString(n.Cond) != "err != nil"
	}
	for node := range ast.Preorder(n.Cond) {
		name, ok := node.(*ast.Ident)
		isName := func(e ast.Expr) bool { return types.ExprString(e) == name.Name }
		if ok && slices.ContainsFunc(assignment.Lhs, isName) {
			return false
		}
	}
	return true
}

func defines(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	return ok && assignment.Tok == token.DEFINE
}

func isMap(literal *ast.CompositeLit) bool {
	_, ok := literal.Type.(*ast.MapType)
	return ok
}

// steps counts the calls among arguments, less the comparisons and the settings that cmp.Or is made for.
func steps(arguments []ast.Expr) int {
	count := 0
	for _, argument := range arguments {
		call, ok := argument.(*ast.CallExpr)
		if !ok {
			continue
		}
		name := types.ExprString(call.Fun)
		if !strings.HasSuffix(name, "Compare") && name != "os.Getenv" {
			count++
		}
	}
	return count
}
