package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

const (
	module = "github.com/kegress/kegress"
	// With a version, go install keeps the tool out of go.mod.
	apidiff = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5"
)

// compareAPI covers every package that is not internal.
func compareAPI(ctx context.Context, release, current tree) error {
	export := func(t tree) string { return filepath.Join(t.out, "api") }
	if _, err := run(ctx, ".", "env", "GOBIN="+current.out, "go", "install", apidiff); err != nil {
		return err
	}
	tool := filepath.Join(current.out, "apidiff")
	for _, t := range []tree{release, current} {
		if err := t.run(ctx, tool, "-m", "-w", export(t), module); err != nil {
			return err
		}
	}
	changes, err := run(ctx, ".", tool, "-m", "-incompatible", export(release), export(current))
	if err != nil {
		return err
	}
	// apidiff exits with 0 whatever it finds.
	if changes = strings.TrimSpace(changes); changes != "" {
		return fmt.Errorf("incompatible changes to the exported API:\n%s", changes)
	}
	fmt.Println("the exported API is compatible")
	return nil
}
