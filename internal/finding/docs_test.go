package finding

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// nameText matches a finding's name in source, or the fixed start of one such as "Port-%d".
var nameText = regexp.MustCompile(`^"([A-Z][A-Za-z]+(?:-[A-Z][a-z]+)?)(?:-+(?:%\w)?)?"$`)

// source is the product's code, as far as it leads to the names of findings.
type source struct {
	// values holds what is given to each "package.name", be it a constant or a variable.
	values map[string][]value
	names  []value
}

type value struct {
	pkg  string
	expr ast.Expr
}

func readSource(t *testing.T) source {
	var files []*ast.File
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		files = append(files, file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	s := source{values: map[string][]value{}}
	for _, file := range files {
		ast.Inspect(file, func(node ast.Node) bool {
			s.note(file.Name.Name, node)
			return true
		})
	}
	return s
}

func (s *source) note(pkg string, node ast.Node) {
	give := func(to ast.Expr, expr ast.Expr) {
		if name, ok := to.(*ast.Ident); ok {
			s.values[pkg+"."+name.Name] = append(s.values[pkg+"."+name.Name], value{pkg, expr})
		}
	}
	switch node := node.(type) {
	case *ast.ValueSpec:
		for i, expr := range node.Values {
			give(node.Names[i], expr)
		}
	case *ast.AssignStmt:
		for i, expr := range node.Rhs {
			give(node.Lhs[i], expr)
		}
	case *ast.CallExpr:
		if called, ok := node.Fun.(*ast.SelectorExpr); ok && (called.Sel.Name == "Errorf" || called.Sel.Name == "Warnf") {
			if from, ok := called.X.(*ast.Ident); ok && from.Name == "finding" {
				s.names = append(s.names, value{pkg, node.Args[0]})
			}
		}
	}
}

// resolve lists the names that an expression can stand for.
func (s source) resolve(v value, depth int) (names []string) {
	follow := func(key string) {
		for _, given := range s.values[key] {
			if depth > 0 {
				names = append(names, s.resolve(given, depth-1)...)
			}
		}
	}
	switch expr := v.expr.(type) {
	case *ast.BasicLit:
		if match := nameText.FindStringSubmatch(expr.Value); match != nil {
			names = append(names, match[1])
		}
	case *ast.Ident:
		follow(v.pkg + "." + expr.Name)
	case *ast.SelectorExpr:
		if pkg, ok := expr.X.(*ast.Ident); ok {
			follow(pkg.Name + "." + expr.Sel.Name)
		}
	case *ast.BinaryExpr:
		return s.resolve(value{v.pkg, expr.X}, depth)
	case *ast.CallExpr:
		if len(expr.Args) > 0 {
			return s.resolve(value{v.pkg, expr.Args[0]}, depth)
		}
	}
	return names
}

func TestTroubleshootingListsEveryFinding(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	s := readSource(t)
	var names []string
	for _, name := range s.names {
		names = append(names, s.resolve(name, 2)...)
	}
	slices.Sort(names)
	for _, known := range []string{"EtcdQuorum", "Config", "Port", "DirAvailable", "IsPrivilegedUser"} {
		if !slices.Contains(names, known) {
			t.Errorf("the search of the source misses %s", known)
		}
	}
	for _, name := range slices.Compact(names) {
		// In the first cell of a table's row, so that it comes with a cause and a remedy.
		if !regexp.MustCompile("(?m)^\\|[^|]*`" + name + "[`-]").Match(page) {
			t.Errorf("docs/troubleshooting.md has no row for the finding %s", name)
		}
	}
}
