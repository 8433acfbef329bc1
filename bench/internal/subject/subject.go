// Package subject starts a proxy under test from a command template.
package subject

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// Subject is a proxy under test. What it supports is told by which
// placeholders its templates use.
type Subject struct {
	Name     string
	Commands []Command
	// Kegress says that it takes kegress's own flags and is held to kegress's choices.
	Kegress bool
	// Gateway, if set, is where the lab's gateways are, which its caller starts.
	Gateway string
	// Address is set instead of Commands for a proxy that is already running.
	Address string
	Fronts  []client.Front
}

// Command is one process of a subject.
type Command struct {
	// Words may start with NAME=value, for the environment.
	Words  []string
	Fronts []client.Front
}

const konnectivityFlags = ` --serving-port={port} --konnectivity-hostname={konnectivity_host} --konnectivity-port={konnectivity_port}
	--ca-cert-path={ca} --tls-cert-path={cert} --tls-key-path={key}`

const (
	hypershiftFlags = konnectivityFlags + ` --connect-directly-to-cloud-apis={cloud_direct} --prefer-ipv4={prefer_ipv4}`
	proxyFlags      = ` --http-proxy={http_proxy} --https-proxy={https_proxy} --no-proxy={no_proxy}`
	environment     = `KUBECONFIG={kubeconfig} SSL_CERT_FILE={proxy_ca} HTTP_PROXY={mgmt_proxy} HTTPS_PROXY={mgmt_proxy} NO_PROXY={mgmt_no_proxy}`
)

func command(env, path, args string, fronts ...client.Front) Command {
	return Command{Words: slices.Concat(strings.Fields(env), []string{path}, strings.Fields(args)), Fronts: fronts}
}

// Kegress is "kegress serve". An empty path is the binary beside this one, or on PATH.
func Kegress(path string) (Subject, error) {
	if path == "" {
		self, _ := os.Executable()
		var err error
		if path, err = exec.LookPath(filepath.Join(filepath.Dir(self), "kegress")); err != nil {
			if path, err = exec.LookPath("kegress"); err != nil {
				return Subject{}, errors.New("kegress is neither beside kegress-bench nor on PATH; name it with --kegress, or another proxy with --hypershift or --command")
			}
		}
	}
	return Subject{Name: "kegress", Kegress: true, Commands: []Command{command(environment, path,
		"serve"+hypershiftFlags+proxyFlags+` --konnectivity-mode={mode} --konnectivity-uds={uds} --fallback-direct={fallback}
		--local-dns-server={local_dns} --direct-deny=169.254.0.0/16`, client.Fronts...)}}, nil
}

// WithGateway returns a kegress that uses the gateways at lab.GatewayAddress or lab.TLSGatewayURL, or lab.Attached ones.
func (s Subject) WithGateway(at string) Subject {
	s.Gateway = at
	s.Name += map[string]string{lab.GatewayAddress: "+gateway", lab.TLSGatewayURL: "+tls-gateway", lab.Attached: "+attached"}[at]
	return s
}

// Program returns the path of a kegress.
func (s Subject) Program() string {
	words := s.Commands[0].Words
	return words[slices.IndexFunc(words, func(w string) bool { return !assignment.MatchString(w) })]
}

// WithProgram returns a kegress that is run by another path.
func (s Subject) WithProgram(path string) Subject {
	c := s.Commands[0]
	c.Words = slices.Clone(c.Words)
	c.Words[slices.Index(c.Words, s.Program())] = path
	s.Commands = []Command{c}
	return s
}

// HyperShift is any binary that takes HyperShift's flags, as the OAuth pod's two sidecars.
func HyperShift(path string) Subject {
	return Subject{Name: "hypershift", Commands: []Command{
		command(environment, path, "konnectivity-https-proxy run"+hypershiftFlags+proxyFlags, client.Connect, client.Forward),
		command(environment, path, "konnectivity-socks5-proxy run"+hypershiftFlags+
			" --resolve-from-guest-cluster-dns=true --resolve-from-management-cluster-dns={fallback}", client.SOCKS5),
	}}
}

// PlainRole is the first argument that makes kegress-bench the plain reference proxy.
const PlainRole = "plain-proxy"

// Plain is the built-in reference: goproxy and net.Resolver over the tunnel.
func Plain() (Subject, error) {
	self, err := os.Executable()
	return Subject{Name: "plain", Commands: []Command{command("", self,
		PlainRole+konnectivityFlags+proxyFlags+" --dns-server={dns}", client.Connect, client.Forward)}}, err
}

var placeholder = regexp.MustCompile(`\{[a-z_0-9]+\}`)

// FromTemplate reads a command line. Words are split at spaces outside quotes
// before placeholders are filled, and no shell sees them.
func FromTemplate(name, template string, fronts []client.Front) (Subject, error) {
	words, err := split(template)
	if err != nil {
		return Subject{}, err
	}
	for _, used := range placeholder.FindAllString(template, -1) {
		if !slices.ContainsFunc(Placeholders, func(p Placeholder) bool { return p.Name == used }) {
			return Subject{}, fmt.Errorf("the command has the unknown placeholder %s; --help lists them", used)
		}
	}
	if !strings.Contains(template, "{port}") {
		return Subject{}, errors.New("the command must have {port}, the port to listen on at 127.0.0.1")
	}
	return Subject{Name: name, Commands: []Command{{Words: words, Fronts: fronts}}}, nil
}

var word = regexp.MustCompile(`(?:[^\s"']+|"[^"]*"|'[^']*')+`)

var quoted = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)

func split(line string) ([]string, error) {
	if strings.TrimSpace(word.ReplaceAllString(line, "")) != "" {
		return nil, errors.New("the command has a quote that is not closed")
	}
	words := word.FindAllString(line, -1)
	for i, w := range words {
		words[i] = quoted.ReplaceAllString(w, "$1$2")
	}
	return words, nil
}

// Lacks says why the subject cannot serve front with those placeholders, or returns "".
func (s Subject) Lacks(front client.Front, placeholders ...string) string {
	if slices.Contains(s.Fronts, front) {
		return "" // a running proxy was set up by its user
	}
	for _, c := range s.Commands {
		if !slices.Contains(c.Fronts, front) {
			continue
		}
		for _, p := range placeholders {
			if !strings.Contains(strings.Join(c.Words, " "), p) {
				return fmt.Sprintf("its %s command takes no %s", front, p)
			}
		}
		return ""
	}
	return fmt.Sprintf("it does not serve %s", front)
}
