package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

var errMissing = errors.New("it does not exist")

// Agents is how Konnectivity's agents reach their servers.
type Agents struct {
	Host string
	Port uint16
	// Protocol is their --alpn-proto.
	Protocol string
	// Proxy is their HTTPS_PROXY, which may hold a password.
	Proxy, NoProxy string
	// Aliases has addresses by host names.
	Aliases map[string]string
	// Differences names what they have and a gateway's pod does not, where that may keep it from the servers.
	Differences []string
}

type podSpec struct {
	Containers  []container
	HostNetwork bool
	DNSPolicy   string
	DNSConfig   *struct{}
	HostAliases []struct {
		IP        string
		Hostnames []string
	}
}

// Agents reads that from their DaemonSet.
func (c *Client) Agents(ctx context.Context, namespace, name string) (Agents, error) {
	var set struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	if err := readInto(ctx, c, &set, "apis/apps/v1/namespaces", namespace, "daemonsets", name); err != nil {
		return Agents{}, err
	}
	pod := set.Spec.Template.Spec
	at := slices.IndexFunc(pod.Containers, container.isAgent)
	if at < 0 {
		return Agents{}, errors.New("none of its containers has a --proxy-server-host")
	}
	env := environment{client: c, namespace: namespace, container: pod.Containers[at]}
	agents, err := env.agents(ctx)
	if err != nil {
		return Agents{}, err
	}
	agents.Aliases = map[string]string{}
	for _, alias := range pod.HostAliases {
		for _, host := range alias.Hostnames {
			agents.Aliases[strings.ToLower(host)] = alias.IP
		}
	}
	agents.Differences = pod.differences(agents)
	return agents, nil
}

func (c container) isAgent() bool {
	return slices.ContainsFunc(c.words(), func(word string) bool { return strings.HasPrefix(word, "--proxy-server-host") })
}

func (c container) words() []string { return slices.Concat(c.Command, c.Args) }

func (e environment) agents(ctx context.Context) (a Agents, err error) {
	var port string
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.StringVar(&a.Host, "proxy-server-host", "", "")
	flags.StringVar(&port, "proxy-server-port", "8091", "")
	flags.StringVar(&a.Protocol, "alpn-proto", "", "")
	if err := flags.Parse(e.container.words()); err != nil {
		return Agents{}, fmt.Errorf("the agent's arguments: %w", err)
	}
	for _, text := range []*string{&a.Host, &port, &a.Protocol} {
		if *text, err = e.expand(ctx, *text); err != nil {
			return Agents{}, err
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return Agents{}, errors.New("the agent's --proxy-server-port is no port")
	}
	a.Port = uint16(number)
	if a.Proxy, err = e.firstOf(ctx, "HTTPS_PROXY", "https_proxy"); err != nil || a.Proxy == "" {
		return a, err
	}
	a.NoProxy, err = e.firstOf(ctx, "NO_PROXY", "no_proxy")
	return a, err
}

func (p podSpec) differences(a Agents) (found []string) {
	address, notAddress := netip.ParseAddr(cmp.Or(a.Aliases[strings.ToLower(a.Host)], a.Host))
	if p.HostNetwork && (address.IsLoopback() || a.Host == "localhost") {
		found = append(found, "they reach the servers on their node's loopback, for which its pod needs hostNetwork")
	}
	// With hostNetwork, ClusterFirst means the node's DNS.
	nodesDNS := p.DNSPolicy == "Default" || p.HostNetwork && (p.DNSPolicy == "ClusterFirst" || p.DNSPolicy == "")
	if notAddress != nil && (!nodesDNS || p.DNSConfig != nil) {
		found = append(found, "they do not use their node's DNS alone; if only theirs knows "+a.Host+", give its pod their dnsPolicy and dnsConfig")
	}
	return found
}

// AvailableReplicas returns a Deployment's. One that does not exist has none.
func (c *Client) AvailableReplicas(ctx context.Context, namespace, name string) (int, error) {
	var deployment struct {
		Status struct{ AvailableReplicas int }
	}
	err := readInto(ctx, c, &deployment, "apis/apps/v1/namespaces", namespace, "deployments", name)
	if errors.Is(err, errMissing) {
		return 0, nil
	}
	return deployment.Status.AvailableReplicas, err
}

func readInto[T any](ctx context.Context, c *Client, object *T, path ...string) error {
	body, err := c.get(ctx, errMissing, path...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, object); err != nil {
		return fmt.Errorf("the API server's answer: %w", err)
	}
	return nil
}
