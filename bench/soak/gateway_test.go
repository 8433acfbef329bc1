//go:build soak

package soak

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
)

type gateway struct {
	tunnel    *lab.Tunnel
	at        string
	processes lab.Gateways
}

func (g *gateway) start() (err error) {
	g.processes, err = g.tunnel.StartGateways("", g.at)
	return err
}

func (g *gateway) faults(s *soak) []fault {
	names := lab.GatewayNames(g.at)
	firewall := func(rule lab.Firewall) func() error {
		return func() error { return errors.Join(s.lab.SetFirewall(names[0], rule), s.logins()) }
	}
	faults := []fault{
		{"firewall that drops", firewall(lab.Drop), firewall(lab.Open)},
		{"firewall that rejects", firewall(lab.Reject), firewall(lab.Open)},
		{restartOfGateway, always(func() { g.processes.Kill() }), g.start},
		{"hung gateway", always(func() { g.processes.Signal(syscall.SIGSTOP) }), always(func() { g.processes.Signal(syscall.SIGCONT) })},
	}
	if g.at != lab.Attached {
		return faults
	}
	link := g.tunnel.GatewayLink(names[0])
	cut := func() error {
		link.Stop()
		return s.logins()
	}
	drop := func(on bool) func() error {
		return func() error { return errors.Join(link.DropPackets(on), s.logins()) }
	}
	return append(faults, fault{"gateway's link", cut, link.Start}, fault{"gateway's silent link", drop(true), drop(false)})
}

// restartOfGateway is the only fault that may cut a stream through it.
const restartOfGateway = "gateway"

// keepStream opens a busy stream. end returns nil if all its bytes have come back.
func (s *soak) keepStream() (end func() error) {
	conn := labtest.Must(client.Open(client.SOCKS5, s.proxy.Address, "long.corp.test:7"))(s)
	labtest.Check(s, client.Exchange(conn, "echo -\n", "echo -\n"))
	ctx, stop := context.WithCancel(s.Context())
	ended := make(chan error, 1)
	go func() {
		_, err := client.EchoPattern(ctx, conn)
		ended <- err
	}()
	return func() error {
		stop()
		return <-ended
	}
}

// gatewayIsUsed fails while new streams go by plain Konnectivity, which would hide a gateway that never returns.
func (s *soak) gatewayIsUsed() error {
	reply, err := (&http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + s.proxy.Admin + "/metrics")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err == nil && !strings.Contains(string(text), "\nkegress_gateway_up 1\n") {
		return errors.New("the gateway is not in use")
	}
	return err
}
