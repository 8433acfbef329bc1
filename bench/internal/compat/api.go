package main

import (
	"context"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const module = "github.com/kegress/kegress/"

var packages = []string{"proxy", "tunnel", "resolver", "noproxy"}

// imports reads the tree's packages as the compiler does.
func (t tree) imports(ctx context.Context, files *token.FileSet) (types.Importer, error) {
	args := append(append([]string{"env"}, t.env...), "go", "list", "-export", "-deps", "-test", "-f", "{{.ImportPath}} {{.Export}}")
	for _, name := range packages {
		args = append(args, "./"+name)
	}
	list, err := run(ctx, t.source, args...)
	exports := map[string]string{}
	for line := range strings.Lines(list) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !strings.HasPrefix(file, "[") { // not a test's variant
			exports[path] = file
		}
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }), err
}

// qualifier matches a type's package, which an alias may change.
var qualifier = regexp.MustCompile(`[\w./-]+\.(\w)`)

// listAPI returns each exported name, field and method, and the type of each function.
func listAPI(ctx context.Context, t tree) (items []string, err error) {
	imports, err := t.imports(ctx, token.NewFileSet())
	if err != nil {
		return nil, err
	}
	add := func(prefix string, o types.Object) {
		if signature, ok := o.Type().(*types.Signature); ok && o.Exported() {
			items = append(items, prefix+o.Name()+" "+qualifier.ReplaceAllString(types.TypeString(unnamed(signature), nil), "$1"))
		} else if o.Exported() {
			items = append(items, prefix+o.Name())
		}
	}
	for _, name := range packages {
		p, err := imports.Import(module + name)
		if err != nil {
			return nil, err
		}
		for _, member := range p.Scope().Names() {
			o := p.Scope().Lookup(member)
			add(name+".", o)
			if _, isType := o.(*types.TypeName); !isType || !o.Exported() {
				continue
			}
			for method := range types.NewMethodSet(types.NewPointer(o.Type())).Methods() {
				add(name+"."+member+".", method.Obj())
			}
			if fields, ok := o.Type().Underlying().(*types.Struct); ok {
				for field := range fields.Fields() {
					add(name+"."+member+".", field)
				}
			}
		}
	}
	return items, nil
}

// unnamed drops the parameters' names, which no caller sees.
func unnamed(s *types.Signature) *types.Signature {
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(s.Params()), strip(s.Results()), s.Variadic())
}

// compareExamples compiles the programs that the release's docs point to against the working tree.
func compareExamples(ctx context.Context, release, current tree) error {
	files := token.NewFileSet()
	imports, err := current.imports(ctx, files)
	if err != nil {
		return err
	}
	paths, _ := filepath.Glob(filepath.Join(release.source, "proxy", "example*_test.go"))
	examples := make([]*ast.File, len(paths))
	for i, path := range paths {
		if examples[i], err = parser.ParseFile(files, path, nil, 0); err != nil {
			return err
		}
	}
	if _, err := (&types.Config{Importer: imports}).Check("examples", files, examples, nil); err != nil || len(examples) == 0 {
		return fmt.Errorf("the release's %d examples no longer compile: %w", len(examples), err)
	}
	fmt.Println("the release's examples compile")
	return nil
}
