package proxy

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"testing"
)

// constants lists the values of each type's constants in dirs. It reads the source, so a new one is not overlooked.
func constants(t *testing.T, dirs ...string) map[string][]string {
	values := map[string][]string{}
	for _, dir := range dirs {
		paths, _ := filepath.Glob(dir + "/*.go")
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 {
					kind, typed := spec.Type.(*ast.Ident)
					if value, literal := spec.Values[0].(*ast.BasicLit); typed && literal {
						values[kind.Name] = append(values[kind.Name], value.Value)
						slices.Sort(values[kind.Name])
					}
				}
			}
		}
	}
	return values
}

func TestConstantsAreThoseOfTheCore(t *testing.T) {
	exported, core := constants(t, "."), constants(t, "../internal/core/fault", "../internal/core/route")
	for _, kind := range []string{"Hop", "Cause", "Route", "Class", "Reason", "Resolver"} {
		if len(core[kind]) == 0 || !slices.Equal(exported[kind], core[kind]) {
			t.Errorf("%s: this package has %s, the core %s", kind, exported[kind], core[kind])
		}
	}
}
