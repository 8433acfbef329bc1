package bench

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// choice is the flags that say which proxies to test, and on which Konnectivity.
type choice struct {
	hypershift                                 string
	konnectivity                               lab.Binaries
	kegresses, commands, names, fronts, modes  []string
	attached, gateway, tlsGateway, noIsolation bool
}

func (c *choice) addFlags(f *pflag.FlagSet) {
	f.StringArrayVar(&c.kegresses, "kegress", nil, "`[name=]path` of kegress; repeatable; by default the one beside this binary or on PATH, unless another proxy is named")
	f.StringVar(&c.hypershift, "hypershift", "", "`path` of a binary that takes HyperShift's commands and flags")
	f.StringArrayVar(&c.commands, "command", nil, "`template` of any other proxy's command line; repeatable")
	f.StringArrayVar(&c.names, "name", nil, "what to call each such proxy, in the same order")
	f.StringSliceVar(&c.fronts, "fronts", []string{"socks5", "connect", "http"}, "what such a proxy serves")
	f.StringSliceVar(&c.modes, "mode", lab.Modes, "the Konnectivity server's modes")
	f.BoolVar(&c.attached, "attached", false, "run each kegress a second time, with two gateways that are attached to the servers")
	f.BoolVar(&c.gateway, "gateway", false, "the same with the gateway on the agent's loopback")
	f.BoolVar(&c.tlsGateway, "tls-gateway", false, "the same with two gateways that have addresses of their own")
	addKonnectivityFlags(f, &c.konnectivity)
	f.BoolVar(&c.noIsolation, "no-isolation", false, "do not run other proxies in namespaces of their own, with the lab's DNS on port 53")
}

func addKonnectivityFlags(f *pflag.FlagSet, b *lab.Binaries) {
	f.StringVar(&b.Server, "konnectivity-server", "", "`path` of a Konnectivity server to run instead of the built-in one")
	f.StringVar(&b.Agent, "konnectivity-agent", "", "`path` of a Konnectivity agent to run instead of the built-in one")
}

// namedKegress reads a --kegress value. A path that has "=" in it needs a slash before that.
func namedKegress(value string) (subject.Subject, error) {
	name, path, named := strings.Cut(value, "=")
	if !named || name == "" || strings.Contains(name, "/") {
		return subject.Kegress(value)
	}
	s, err := subject.Kegress(path)
	s.Name = name
	return s, err
}

func (c *choice) name(i int) string {
	if i < len(c.names) {
		return c.names[i]
	}
	return fmt.Sprint("proxy-", i+1)
}

func placeholderHelp() string {
	var help strings.Builder
	help.WriteString("A --command is split into words and run without a shell. It may start with NAME=value.\n" +
		"A case is unsupported if it needs a placeholder that the command does not use:\n\n")
	for _, p := range subject.Placeholders {
		fmt.Fprintf(&help, "  %-20s %s\n", p.Name, p.Meaning)
	}
	return help.String()
}

func oneOf[T ~string](flag string, values []string, known []T) ([]T, error) {
	out := make([]T, len(values))
	for i, value := range values {
		if out[i] = T(value); !slices.Contains(known, out[i]) {
			return nil, fmt.Errorf("%s: %q is not one of %v", flag, value, known)
		}
	}
	if len(out) == 0 {
		return nil, fmt.Errorf("%s needs at least one of %v", flag, known)
	}
	return out, nil
}

// subjects returns the chosen proxies. If another than kegress is among them,
// it may run the whole command again in isolation, and return its exitCode.
func (c *choice) subjects() (subjects []subject.Subject, err error) {
	if _, err := oneOf("--mode", c.modes, lab.Modes); err != nil {
		return nil, err
	}
	foreign := c.hypershift != "" || len(c.commands) > 0
	if len(c.kegresses) == 0 && !foreign {
		c.kegresses = []string{""}
	}
	for _, value := range c.kegresses {
		s, err := namedKegress(value)
		if err != nil {
			return nil, err
		}
		subjects = append(subjects, s)
	}
	if (c.attached || c.gateway || c.tlsGateway) && len(subjects) == 0 {
		return nil, errors.New("--attached, --gateway and --tls-gateway need --kegress beside another proxy")
	}
	for _, s := range slices.Clone(subjects) {
		if c.attached {
			subjects = append(subjects, s.WithGateway(lab.Attached))
		}
		if c.gateway {
			subjects = append(subjects, s.WithGateway(lab.GatewayAddress))
		}
		if c.tlsGateway {
			subjects = append(subjects, s.WithGateway(lab.TLSGatewayURL))
		}
	}
	if c.hypershift != "" {
		subjects = append(subjects, subject.HyperShift(c.hypershift))
	}
	for i, command := range c.commands {
		fronts, err := oneOf("--fronts", c.fronts, client.Fronts)
		if err != nil {
			return nil, err
		}
		s, err := subject.FromTemplate(c.name(i), command, fronts)
		if err != nil {
			return nil, err
		}
		subjects = append(subjects, s)
	}
	for i, s := range subjects {
		if slices.ContainsFunc(subjects[:i], func(earlier subject.Subject) bool { return earlier.Name == s.Name }) {
			return nil, fmt.Errorf("two proxies are called %q; name them with --kegress NAME=PATH or --name", s.Name)
		}
	}
	if !foreign || c.noIsolation || process.Isolated() {
		return subjects, nil
	}
	// Such a proxy resolves by resolv.conf, and may listen on every address.
	code, err := process.Isolate()
	if err == nil {
		return nil, exitCode(code)
	}
	fmt.Fprintf(os.Stderr, "The lab cannot serve DNS on port 53 here: that takes Linux user namespaces, or root (%v).\n"+
		"What needs the management network's DNS is skipped, and the proxy's own lookups go to this machine's resolver.\n", err)
	return subjects, nil
}
