// Package bench is the kegress-bench command: a lab with the real Konnectivity
// server and agent, a conformance suite and a load generator for any egress
// proxy. Its interface is the command line and the JSON that it saves.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kegress/kegress/bench/internal/builtin"
	"github.com/kegress/kegress/bench/internal/plain"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/internal/base/version"
)

// exitCode ends the command with nothing more to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// Main runs the process's command line. It returns 0, or 1 if a proxy failed,
// or 2 if the command itself did.
func Main() int {
	builtin.RunChild()
	root := &cobra.Command{
		Use: "kegress-bench", Short: "A conformance suite and benchmark for egress proxies",
		Version: version.String(), SilenceUsage: true, SilenceErrors: true,
	}
	root.AddCommand(conformanceCommand(), loadCommand(), compareCommand(), reportCommand(), labCommand(), demoCommand(), &cobra.Command{
		Use: subject.PlainRole, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error { return plain.Serve(args) },
	})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	proceed, err := true, error(nil)
	if process.Isolated() {
		proceed, err = process.EnterIsolation()
	}
	if proceed {
		err = root.ExecuteContext(ctx)
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kegress-bench:", err)
		return 2
	}
	return 0
}

// progress shows one changing line, on a terminal only.
func progress(text string) {
	if term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintf(os.Stderr, "\r\x1b[K%.78s", text)
	}
}

// save writes a file, if path names one, or standard output for "-".
func save(path string, write func(io.Writer) error) error {
	switch path {
	case "":
		return nil
	case "-":
		return write(os.Stdout)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}
