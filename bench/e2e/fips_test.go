//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
)

// buildFIPS runs the first command of "make build FIPS=1", but leaves bin/ as it is.
func buildFIPS(t *testing.T) string {
	dir := t.TempDir()
	command, _, _ := strings.Cut(sh(t, "make", "-C", "../..", "--no-print-directory", "--dry-run", "build", "FIPS=1"), "\n")
	command, ok := strings.CutSuffix(command, " -o bin/")
	if !ok {
		t.Fatalf("make would run %q", command)
	}
	sh(t, "sh", "-ec", "cd ../..; "+command+" -o "+dir+"/")
	return filepath.Join(dir, "kegress")
}

func TestFIPS(t *testing.T) {
	binary := buildFIPS(t)
	// The lab gives a proxy no environment but its own, so a script sets this.
	strict := binary + ".sh"
	labtest.Check(t, os.WriteFile(strict, []byte("#!/bin/sh\nGODEBUG=fips140=only exec "+binary+` "$@"`+"\n"), 0o700))
	for program, want := range map[string]string{binary: ", mode on\n", strict: ", mode only\n"} {
		if got := sh(t, program, "version"); !strings.Contains(got, " FIPS 140-3 module v1.0.0") || !strings.HasSuffix(got, want) {
			t.Errorf("%s version: %q, want the module and %q", program, got, want)
		}
	}
	if got := sh(t, "../../bin/kegress", "version"); strings.Contains(got, "FIPS") {
		t.Errorf("an ordinary build says %q", got)
	}
	sh(t, "ip", "link", "set", "lo", "up")
	t.Log(sh(t, benchProgram, "conformance", "--kegress", strict, "--mode", lab.HTTPConnect, "--skip=^(fleet|gateway)/"))
	// Unlike the gateway's cases, this runs the binary's own gateway.
	if got := loadOnce(t, "ldap", labtest.BuiltIn, "--kegress", strict, "--tls-gateway", "--attached"); len(got["kegress+tls-gateway"]) == 0 || len(got["kegress+attached"]) == 0 {
		t.Errorf("got %v", got)
	}
}
