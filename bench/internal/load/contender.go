package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/plain"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Routes lists the routes that can be measured.
var Routes = []lab.Way{lab.ViaTunnel, lab.ViaTunnelProxy, lab.ViaMgmtProxy, lab.ViaDirect}

// contender is a subject, or the bare tunnel, in one mode.
type contender struct {
	name    string
	subject *subject.Subject // nil for Bare
	place   subject.Place
	gateway string // the program of its gateways
}

// confine puts a kegress and its gateways under their limits, until the lab is closed.
func (c *contender) confine(l *lab.Lab, limit int64) error {
	sidecar, err := container.New(l.Dir, c.gateway, limit)
	if err != nil {
		return err
	}
	gateway, err := container.New(l.Dir, c.gateway, container.GatewayLimit)
	if err != nil {
		return errors.Join(err, sidecar.Remove())
	}
	l.OnClose(func() { _, _ = sidecar.Remove(), gateway.Remove() })
	c.subject, c.gateway = new(c.subject.WithProgram(sidecar.Program)), gateway.Program
	return nil
}

// checkRoom refuses a run whose idle connections a kegress would rightly turn away.
func checkRoom(o Options) error {
	if o.MemoryLimit == 0 || !slices.Contains(o.Scenarios, "idle") {
		return nil
	}
	for _, mode := range o.Modes {
		room := container.SidecarClients(int64(o.MemoryLimit)<<20, mode)
		if o.Idle >= room { // the scenario also measures new connections beside them
			return fmt.Errorf("%d MiB admit %d clients in %s mode; raise --memory-limit, or lower --idle", o.MemoryLimit, max(0, room), mode)
		}
	}
	return nil
}

func startContenders(l *lab.Lab, o Options) (contenders []contender, err error) {
	for _, mode := range lab.Modes {
		var inMode []contender
		if o.Bare && mode == lab.HTTPConnect {
			inMode = append(inMode, contender{name: Bare})
		}
		for _, s := range o.Subjects {
			if slices.Contains(o.Modes, mode) && (mode == lab.HTTPConnect || s.Lacks(client.Connect, "{mode}") == "") {
				inMode = append(inMode, contender{name: s.Name, subject: &s})
			}
		}
		if len(inMode) == 0 {
			continue
		}
		tunnel, err := l.StartTunnel(lab.TunnelOptions{Mode: mode, RTT: o.RTT, Konnectivity: o.Konnectivity})
		if err != nil {
			return nil, err
		}
		for _, c := range inMode {
			if c.place = subject.At(l, tunnel); c.subject != nil && c.subject.Kegress {
				if c.gateway = c.subject.Program(); o.MemoryLimit > 0 {
					if err := c.confine(l, int64(o.MemoryLimit)<<20); err != nil {
						return nil, err
					}
				}
			}
			contenders = append(contenders, c)
		}
	}
	return contenders, nil
}

func usesTunnel(route lab.Way) bool { return route == lab.ViaTunnel || route == lab.ViaTunnelProxy }

func settingsFor(route lab.Way, o Options) subject.Settings {
	s := subject.Settings{CloudDirect: !usesTunnel(route), MgmtProxy: route == lab.ViaMgmtProxy}
	if o.NoProxyEntries > 0 {
		var list strings.Builder
		for i := range o.NoProxyEntries {
			fmt.Fprintf(&list, "z%d.io,", i) // short, to fit one argument
		}
		s.NoProxy = list.String() + subject.NoProxy
	}
	return s
}

// front picks the scenario's front, or else any that carries streams.
func (c contender) front(s scenario) client.Front {
	for _, front := range []client.Front{s.front, client.Connect} {
		if c.subject.Lacks(front) == "" {
			return front
		}
	}
	return client.SOCKS5
}

func (c contender) serves(s scenario, route lab.Way, o Options) bool {
	if c.subject == nil {
		return !s.needsProcess && usesTunnel(route)
	}
	if c.subject.Gateway != "" && !usesTunnel(route) {
		return false
	}
	needs := settingsFor(route, o).Needs()
	if route == lab.ViaTunnelProxy {
		needs = append(needs, "{https_proxy}")
	}
	if !usesTunnel(route) {
		if !slices.Equal(o.Modes[:1], []string{c.place.Mode}) {
			return false // the mode plays no part, so once is enough
		}
		if !o.Port53 {
			needs = append(needs, "{local_dns}") // or a cloud's name would go to real DNS
		}
	}
	return c.subject.Lacks(c.front(s), needs...) == ""
}

// trial is one contender, freshly started, about to run one scenario.
type trial struct {
	Options
	route    lab.Way
	dial     dialer
	target   string
	forward  bool             // requests go in absolute form
	process  *process.Process // nil for Bare
	gateways lab.Gateways
	server   *process.Process
}

func (c contender) measure(s scenario, route lab.Way, o Options) ([]figure, error) {
	zone := map[lab.Way]string{lab.ViaTunnel: lab.ClusterZone, lab.ViaTunnelProxy: lab.PublicZone}[route]
	t := trial{Options: o, route: route, server: c.place.Tunnel.Servers[0].Process(), target: "load." + zone + ":" + s.port}
	if !usesTunnel(route) {
		t.target = "kegress-lab.amazonaws.com:" + c.place.Lab.DirectPort(s.service)
	}
	if c.subject == nil {
		t.dial, t.forward = c.bareDialer(route, t.target, s.front == client.Forward), s.front == client.Forward && route == lab.ViaTunnelProxy
		return s.run(t)
	}
	settings := settingsFor(route, o)
	if l := c.place.Lab; c.subject.Gateway != "" {
		// The real gateway needs true addresses. An agent refuses them, so no figure is of plain Konnectivity.
		var err error
		if t.gateways, err = c.place.Tunnel.StartGateways(c.gateway, c.subject.Gateway); err != nil {
			return nil, err
		}
		defer t.gateways.Kill()
		l.DNS.Set("true."+lab.ClusterZone, lab.Record{Addrs: []string{"127.0.0.1"}, TTL: 30})
		settings.Flags = fmt.Sprintf("--dns-server=%s --http-proxy=%s --https-proxy=%[2]s", l.DNS.Address, l.Proxy.Address)
		if route == lab.ViaTunnel {
			t.target = "true." + zone + ":" + l.TunnelPort(s.service)
		}
	}
	running, err := c.subject.Start(c.place, settings)
	if err != nil {
		return nil, err
	}
	defer running.Stop()
	front := c.front(s)
	endpoint := running.Endpoints[front]
	t.process, t.forward = endpoint.Process, front == client.Forward
	t.dial = func() (net.Conn, error) { return client.Open(front, endpoint.Address, t.target) }
	return s.run(t)
}

// onOwnTunnel runs a turn that needs a tunnel of another shape. Its gateways are the lab's own.
func (c contender) onOwnTunnel(o Options, shape lab.TunnelOptions, turn func(*lab.Tunnel, *subject.Running) ([]figure, error)) ([]figure, error) {
	l := c.place.Lab
	shape.Mode, shape.RTT, shape.Konnectivity = c.place.Mode, o.RTT, o.Konnectivity
	tunnel, err := l.StartTunnel(shape)
	if tunnel != nil {
		defer tunnel.Stop()
	}
	if err != nil {
		return nil, err
	}
	if c.subject.Gateway != "" {
		gateways, err := tunnel.StartGateways("", c.subject.Gateway)
		if err != nil {
			return nil, err
		}
		defer gateways.Kill()
	}
	running, err := c.subject.Start(subject.At(l, tunnel), settingsFor(lab.ViaTunnel, o))
	if err != nil {
		return nil, err
	}
	defer running.Stop()
	return turn(tunnel, running)
}

// bareDialer makes for each stream a fresh, resumed mTLS CONNECT by address.
func (c contender) bareDialer(route lab.Way, target string, forward bool) dialer {
	config := c.place.Lab.TunnelTLS()
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	host, port, _ := net.SplitHostPort(target)
	address := net.JoinHostPort(lab.AddressOf(host), port)
	if route == lab.ViaTunnelProxy {
		address = net.JoinHostPort(lab.AddressOf(lab.ProxyHost), lab.ProxyPort)
	}
	return func() (net.Conn, error) {
		ctx, cancel := context.WithTimeout(context.Background(), client.Timeout)
		defer cancel()
		conn, err := plain.Connect(ctx, c.place.Address, config, address)
		if err != nil {
			return nil, err
		}
		_ = conn.SetDeadline(time.Now().Add(client.Timeout))
		if route == lab.ViaTunnelProxy && !forward {
			if err := plain.Ask(conn, target); err != nil {
				_ = conn.Close()
				return nil, err
			}
		}
		return conn, nil
	}
}
