package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
)

// Sources is what settings are loaded from, at the start and at each reload.
type Sources struct {
	Preset Preset
	// Parsed holds the command line, parsed into the flags of a New.
	Parsed *pflag.FlagSet
	// Environ is as from os.Environ.
	Environ []string
}

// EnvName returns the variable for a flag.
func EnvName(flag string) string {
	return "KEGRESS_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// File returns the config file's path, without reading it.
func (s Sources) File() (path string) {
	for _, pair := range s.Environ {
		if value, ok := strings.CutPrefix(pair, EnvName("config")+"="); ok {
			path = value
		}
	}
	if given := s.Parsed.Lookup("config"); given != nil && given.Changed {
		return given.Value.String()
	}
	return path
}

// Load merges the sources. A setting comes whole from the highest one that has it.
func (s Sources) Load() (*Options, error) {
	o := New(s.Preset)
	env := map[string]string{}
	for _, pair := range s.Environ {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	var err error
	o.flags.VisitAll(func(f *pflag.Flag) {
		if given := s.Parsed.Lookup(f.Name); given != nil && given.Changed {
			err = cmp.Or(err, set(f, given.Value.String(), "--"+f.Name))
		} else if value, given := env[EnvName(f.Name)]; value != "" || given && f.Name == "allow" { // an empty one is refused
			err = cmp.Or(err, set(f, value, EnvName(f.Name)))
		}
	})
	if err == nil && o.ConfigFile != "" {
		err = o.readFile()
	}
	if err != nil {
		return nil, err
	}
	either := func(name string) string { return cmp.Or(env[name], env[strings.ToLower(name)]) }
	o.Management.HTTP, o.Management.HTTPS, o.Management.NoProxy = either("HTTP_PROXY"), either("HTTPS_PROXY"), either("NO_PROXY")
	if !o.flags.Changed("kubeconfig") {
		o.Kubeconfig = env["KUBECONFIG"]
	}
	// Naming a data-plane server says what the SOCKS5 preset leaves off.
	if !o.flags.Changed("resolve-from-guest-cluster-dns") && len(o.DNSServers.items) > 0 {
		o.GuestDNS = true
	}
	o.warnOfStrays(s.Environ)
	o.warnOfHastyProbes()
	o.warnOfIdleSettings()
	return o, nil
}

// set does not quote the value, which may have been meant for a proxy's URL.
func set(f *pflag.Flag, value, origin string) error {
	if f.Value.Type() == "bool" {
		switch value = strings.ToLower(value); value {
		case "yes", "on":
			value = "true"
		case "no", "off":
			value = "false"
		}
	}
	if err := f.Value.Set(value); err != nil {
		wants := map[string]string{
			"bool": "true or false", "int": "a whole number", "uint16": "a port from 1 to 65535", "duration": "a time with its unit, such as 10s",
		}
		if want, ok := wants[f.Value.Type()]; ok {
			return fmt.Errorf("%s must be %s", origin, want)
		}
		return fmt.Errorf("%s: %w", origin, err)
	}
	f.Changed = true
	return nil
}

// warnOfIdleSettings names those that restrict or divert nothing, although they seem to.
func (o *Options) warnOfIdleSettings() {
	if len(o.CloudHosts.items) > 0 && o.CloudHosts.set && !o.CloudDirect {
		o.Warnings = append(o.Warnings, "--cloud-api-hosts has no effect without --connect-directly-to-cloud-apis")
	}
	if o.FallbackClasses.set && !o.FallbackDirect && !o.ManagementDNS {
		o.Warnings = append(o.Warnings, "--fallback-classes has no effect without --fallback-direct")
	}
	for _, item := range slices.Concat(o.DenyNetworks.items, o.DirectDeny.items, o.DirectAllow.items, o.AllowClients.items) {
		if network, err := parseNetwork(item); err == nil && network != network.Masked() {
			o.Warnings = append(o.Warnings, fmt.Sprintf("the network %s stands for all of %s", network, network.Masked()))
		}
	}
}

// Kubernetes sets these for a Service whose name starts with "kegress".
var serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT_\d+_.*)$`)

func (o *Options) warnOfStrays(environ []string) {
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		rest, ours := strings.CutPrefix(name, "KEGRESS_")
		flag := strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
		if ours && o.flags.Lookup(flag) == nil && !serviceLink.MatchString(name) && !strings.HasPrefix(value, "tcp://") {
			o.Warnings = append(o.Warnings, fmt.Sprintf("%s is not a setting; did you mean %s?", name, EnvName(Nearest(o.flags, flag))))
		}
	}
}

// Nearest returns the name of the flag most like name.
func Nearest(flags *pflag.FlagSet, name string) string {
	squeeze := strings.NewReplacer("-", "", "_", "").Replace
	name = squeeze(strings.ToLower(name))
	best, least := "", 0
	flags.VisitAll(func(f *pflag.Flag) {
		if d := levenshtein.ComputeDistance(name, squeeze(f.Name)); best == "" || d < least {
			best, least = f.Name, d
		}
	})
	return best
}
