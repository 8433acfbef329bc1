package lab

import (
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

const konnectivityModule = "sigs.k8s.io/apiserver-network-proxy"

// BuiltInProgram finds the program, which calls builtin.RunChild, that has the built-in
// server and agent. Set it before any tunnel starts.
var BuiltInProgram = os.Executable

// Binaries are the paths of a Konnectivity server and agent. An empty path is the built-in one.
type Binaries struct{ Server, Agent string }

// Versions names a server and an agent in a report.
type Versions struct {
	Server string `json:"server"`
	Agent  string `json:"agent"`
	// Relayed says that the lab's relay stood between them, which costs time.
	Relayed bool `json:"relayed,omitempty"`
}

// String is empty for a report that was saved without versions.
func (v Versions) String() string {
	if v == (Versions{}) {
		return ""
	}
	text := "Konnectivity " + v.Server
	if v.Agent != v.Server {
		text = "Konnectivity server " + v.Server + ", agent " + v.Agent
	}
	if v.Relayed {
		text += " (relayed)"
	}
	return text
}

// Versions reads the binaries' versions. It fails if either is no program.
func (b Binaries) Versions() (v Versions, err error) {
	v.Relayed = b.Agent != ""
	if v.Server, err = versionOf(b.Server); err != nil {
		return v, fmt.Errorf("the Konnectivity server: %w", err)
	}
	if v.Agent, err = versionOf(b.Agent); err != nil {
		return v, fmt.Errorf("the Konnectivity agent: %w", err)
	}
	return v, nil
}

// versionOf falls back to a checksum, which at least tells two binaries apart.
func versionOf(path string) (_ string, err error) {
	if path == "" {
		path, err = BuiltInProgram()
	} else {
		path, err = exec.LookPath(path)
	}
	if err != nil {
		return "", err
	}
	if info, err := buildinfo.ReadFile(path); err == nil {
		if version := moduleVersion(info); version != "" {
			return version, nil
		}
	}
	data, err := os.ReadFile(path)
	sum := sha256.Sum256(data)
	return fmt.Sprintf("unknown (SHA-256 %x)", sum[:6]), err
}

func moduleVersion(info *debug.BuildInfo) string {
	for _, m := range append(info.Deps, &info.Main) {
		switch {
		case m.Path != konnectivityModule:
		case m.Replace != nil:
			return m.Replace.Path + "@" + m.Replace.Version
		case m.Version != "(devel)":
			return m.Version
		}
	}
	return ""
}

// commandLine runs the binary at path, or else program in that role. It leaves
// out the optional flags that the binary's help does not list, as old ones lack some.
func commandLine(path, program, role string, required, optional []string) ([]string, error) {
	if path == "" {
		return slices.Concat([]string{program, role}, required, optional), nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--help")
	cmd.WaitDelay = time.Second
	help, err := cmd.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s --help: %w", path, err)
	}
	argv, listed := append([]string{path}, required...), strings.Fields(string(help))
	// Upstream's own commands log every dial unless told not to.
	for _, flag := range slices.Concat(optional, []string{"--v=0"}) {
		if name, _, _ := strings.Cut(flag, "="); slices.Contains(listed, name) {
			argv = append(argv, flag)
		}
	}
	return argv, nil
}
