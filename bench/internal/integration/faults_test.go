package integration

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

var (
	faultSeed  = flag.Uint64("fault-seed", 1, "seed of TestTheGatewayFailsNoLoginThatPlainKonnectivityServes")
	faultCount = flag.Int("faults", 12, "its number of faults")
)

// faulty is a fleet with two attached gateways, a sidecar that uses them, and one that does not.
type faulty struct {
	*testing.T
	lab           *lab.Lab
	tunnel        *lab.Tunnel
	gateways      lab.Gateways
	with, without sidecar
	rng           *rand.Rand
}

// fault begins, and returns its end.
type fault func(*faulty) (end func() error, _ error)

var randomFaults = map[string]fault{
	"a server dies": func(f *faulty) (func() error, error) {
		server := f.server()
		server.Kill()
		return server.Start, nil
	},
	"a server freezes": func(f *faulty) (func() error, error) {
		server := f.server()
		return server.Replace, server.Process().Freeze()
	},
	"a new server has no agent": func(f *faulty) (func() error, error) {
		server := f.server()
		return server.Start, server.ReplaceWithoutAgents()
	},
	"an agent dies": func(f *faulty) (func() error, error) {
		agent := f.agent()
		return agent.Start, agent.Stop()
	},
	"an agent freezes": func(f *faulty) (func() error, error) {
		agent := f.agent()
		return agent.Replace, agent.Freeze()
	},
	"a gateway dies":       signalGateway(syscall.SIGKILL),
	"a gateway stops":      signalGateway(syscall.SIGTERM),
	"a gateway freezes":    signalGateway(syscall.SIGSTOP),
	"its firewall drops":   firewallGateway(lab.Drop),
	"its firewall rejects": firewallGateway(lab.Reject),
	"its link goes down": func(f *faulty) (func() error, error) {
		_, name := f.gateway()
		link := f.tunnel.GatewayLink(name)
		link.Stop()
		return link.Start, nil
	},
	"its link drops packets": func(f *faulty) (func() error, error) {
		_, name := f.gateway()
		link := f.tunnel.GatewayLink(name)
		return func() error { return link.DropPackets(false) }, link.DropPackets(true)
	},
}

func signalGateway(sig syscall.Signal) fault {
	return func(f *faulty) (func() error, error) {
		i, name := f.gateway()
		f.gateways[i].Signal(sig)
		return func() (err error) {
			f.gateways[i].Kill()
			f.gateways[i], err = f.tunnel.Attach("", name)
			return err
		}, nil
	}
}

func firewallGateway(rule lab.Firewall) fault {
	return func(f *faulty) (func() error, error) {
		_, name := f.gateway()
		return func() error { return f.lab.SetFirewall(name, lab.Open) }, f.lab.SetFirewall(name, rule)
	}
}

func (f *faulty) server() *lab.Replica { return f.tunnel.Servers[f.rng.IntN(len(f.tunnel.Servers))] }
func (f *faulty) agent() *lab.Agent    { return f.tunnel.Agents[f.rng.IntN(len(f.tunnel.Agents))] }

// gateway picks the one that dialled last, or one time in four the other.
func (f *faulty) gateway() (int, string) {
	names := lab.GatewayNames(lab.Attached)
	i := 0
	for _, dial := range f.lab.Journal.Find(lab.AgentDial, "") {
		if slices.Contains(names, dial.Agent) {
			i = slices.Index(names, dial.Agent)
		}
	}
	if f.rng.IntN(4) == 0 {
		i = 1 - i
	}
	return i, names[i]
}

// logIn makes each kind of login by both sidecars at once.
func (f *faulty) logIn(when string) {
	var wg sync.WaitGroup
	for target, protocol := range map[string]client.Protocol{
		"idp." + lab.ClusterZone + ":443": client.HTTPS, "idp." + lab.PublicZone + ":443": client.HTTPS,
		"dc." + lab.ClusterZone + ":636": client.LDAPS, "dc." + lab.ClusterZone + ":389": client.LDAP,
		fmt.Sprintf("n%d.%s:389", f.rng.Uint32(), lab.ClusterZone): client.StartTLS,
	} {
		plain := make(chan error, 1)
		wg.Go(func() {
			_, err := f.without.visit(client.Connect, protocol, target)
			plain <- err
		})
		wg.Go(func() {
			_, err := f.with.visit(client.Connect, protocol, target)
			if err != nil && <-plain == nil {
				f.Errorf("%s: %s to %s failed only with the gateway: %v", when, protocol, target, err)
			}
		})
	}
	wg.Wait()
}

func TestTheGatewayFailsNoLoginThatPlainKonnectivityServes(t *testing.T) {
	t.Parallel()
	for _, version := range []string{labtest.EarlyOK, labtest.BuiltIn} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			options := serverOf(t, version, lab.HTTPConnect)
			options.Servers, options.Agents = 3, 3
			f := &faulty{T: t, rng: rand.New(rand.NewPCG(*faultSeed, 0))}
			f.lab, f.tunnel = labtest.Start(t, options)
			f.gateways = labtest.Must(f.tunnel.StartGateways("", lab.Attached))(t)
			const proxied = " --https-proxy={https_proxy} --no-proxy={no_proxy}"
			f.with = startSidecar(t, subject.At(f.lab, f.tunnel), useAttached+proxied, subject.Settings{})
			f.without = startSidecar(t, subject.At(f.lab, f.tunnel), "serve"+proxied, subject.Settings{})
			f.run()
		})
	}
}

func (f *faulty) run() {
	names := slices.Sorted(maps.Keys(randomFaults))
	for i := range *faultCount {
		if i%len(names) == 0 {
			f.rng.Shuffle(len(names), func(a, b int) { names[a], names[b] = names[b], names[a] })
		}
		// Or the fault would strike a sidecar that goes without anyway.
		labtest.Eventually(f, 2*patience, func() error {
			f.logIn("with no fault")
			return f.with.dialsByGateway()
		})
		name := names[i%len(names)]
		end, err := randomFaults[name](f)
		labtest.Check(f, err)
		f.logIn("as " + name)
		time.Sleep(time.Duration(f.rng.IntN(1500)) * time.Millisecond)
		f.logIn("while " + name)
		labtest.Check(f, end())
		f.logIn("after " + name)
	}
	if f.Failed() {
		f.Log(f.with.Process.Log())
	}
}

// dialsByGateway fails unless a stream to a new address goes through one.
func (s sidecar) dialsByGateway() error {
	address := lab.AddressOf(time.Now().String()) + ":7"
	_, err := s.visit(client.SOCKS5, client.Echo, address)
	if dial, _ := s.lab.Journal.Await(lab.AgentDial, address, time.Second); dial.Detail == "" {
		return errors.Join(errors.New("it goes without the gateway"), err)
	}
	return err
}
