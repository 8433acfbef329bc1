package main

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
)

// listFlags returns items such as "kegress explain" and "kegress explain --probe".
func listFlags(ctx context.Context, t tree) ([]string, error) {
	var items []string
	for queue := [][]string{{"kegress"}, {"kegress-bench"}, {"kegress-inject"}}; len(queue) > 0; queue = queue[1:] {
		command := queue[0]
		name := strings.Join(command, " ")
		items = append(items, name)
		flags, err := complete(ctx, t, command, "-")
		if err != nil {
			return nil, err
		}
		for _, flag := range flags {
			items = append(items, name+" "+flag)
		}
		subcommands, err := complete(ctx, t, command, "")
		if err != nil {
			return nil, err
		}
		for _, sub := range subcommands {
			if sub != "help" { // it completes to all the others again
				queue = append(queue, append(slices.Clone(command), sub))
			}
		}
	}
	return items, nil
}

// complete asks cobra's shell completion what may follow command. Unlike the
// help text, its format is fixed: a word, a tab and a description on each line.
func complete(ctx context.Context, t tree, command []string, prefix string) ([]string, error) {
	args := slices.Concat([]string{filepath.Join(t.out, command[0]), "__complete"}, command[1:], []string{prefix})
	out, err := run(ctx, t.out, args...)
	var words []string
	for line := range strings.Lines(out) {
		if word, _, ok := strings.Cut(line, "\t"); ok {
			words = append(words, word)
		}
	}
	return words, err
}
