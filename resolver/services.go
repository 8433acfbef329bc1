package resolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/target"
)

const (
	serviceTTL        = 30 * time.Second
	missingServiceTTL = 5 * time.Second
	// serviceTimeout leaves a dial the time to try DNS when the API server hangs.
	serviceTimeout = 2 * time.Second
)

// ErrNoService is what a [ServiceLookup] returns for a Service that does not exist.
var ErrNoService = errors.New("no such Service")

// Service is the part of a Kubernetes Service's spec that names resolve by.
// A headless Service has neither field.
type Service struct {
	ClusterIPs   []netip.Addr
	ExternalName string
}

// ServiceLookup reads a Service from the data plane's API server.
type ServiceLookup func(ctx context.Context, namespace, name string) (Service, error)

// Services resolves the names of Kubernetes Services.
type Services struct {
	Get ServiceLookup
	// ClusterDomain is "cluster.local" if empty.
	ClusterDomain string
	// PreferIPv4 leaves IPv6 addresses out if there is an IPv4 one.
	PreferIPv4 bool
}

// IsName reports whether host has the form name.namespace, name.namespace.svc
// or the full one. login.corp.example does not.
func (s Services) IsName(host string) bool {
	name, rest, _ := strings.Cut(host, ".")
	namespace, suffix, _ := strings.Cut(rest, ".")
	domain, full := strings.CutPrefix(suffix, "svc.")
	return name != "" && namespace != "" && (suffix == "" || suffix == "svc" || full && domain == s.domain())
}

func (s Services) domain() string { return cmp.Or(s.ClusterDomain, "cluster.local") }

// FullName returns the full form of a host for which IsName holds.
func (s Services) FullName(host string) string {
	name, rest, _ := strings.Cut(host, ".")
	namespace, _, _ := strings.Cut(rest, ".")
	return name + "." + namespace + ".svc." + s.domain()
}

// Lookup is a [Source]. For a headless or ExternalName Service it answers with an alias.
func (s Services) Lookup(ctx context.Context, host string) (Answer, error) {
	if !s.IsName(host) {
		return Answer{TTL: maxTTL}, nil
	}
	full := s.FullName(host)
	labels := strings.SplitN(full, ".", 3)
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	service, err := s.Get(ctx, labels[1], labels[0])
	switch {
	case errors.Is(err, ErrNoService):
		return Answer{TTL: missingServiceTTL}, nil
	case err != nil:
		return Answer{}, fmt.Errorf("reading Service %s/%s: %w", labels[1], labels[0], err)
	case len(service.ClusterIPs) > 0:
		return Answer{Addrs: interleave(service.ClusterIPs, s.PreferIPv4), TTL: serviceTTL}, nil
	}
	alias, addr, err := target.ParseHost(cmp.Or(service.ExternalName, full))
	switch {
	case err != nil:
		return Answer{}, fmt.Errorf("the externalName of Service %s/%s: %w", labels[1], labels[0], err)
	case addr.IsValid():
		return Answer{Addrs: []netip.Addr{addr}, TTL: serviceTTL}, nil
	}
	return Answer{Alias: alias, TTL: serviceTTL}, nil
}
