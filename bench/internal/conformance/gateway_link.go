package conformance

import (
	"bufio"
	"errors"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

func gatewayLinkCases() []Case {
	linked := lab.TunnelOptions{GatewayLinks: true}
	return []Case{
		attachedCase("link-down", "A stream waits while its gateway's way to the servers is down, though an agent refuses that gateway's name.", func(t *T) {
			conn, _ := t.echoing()
			for _, link := range t.gatewayLinks() {
				link.Stop()
			}
			t.carriedByGateway(false)
			time.Sleep(longSilence + time.Second)
			for _, link := range t.gatewayLinks() {
				t.ok(link.Start(), "the link to return")
			}
			t.goesOn(conn)
		}).inFleet(linked),
		attachedCase("link-forgotten", "A gateway whose connection to a server has fallen silent takes a new one.", func(t *T) {
			t.findsGateway()
			t.ok(t.gatewayLinks()[0].DropOpen(), "a link to drop packets")
			t.loginsAreQuick()
			t.eventually(3*patience, "it to attach again", func() error {
				if log := t.gateway[0].Log(); strings.Count(log, "attached to a server") < 2 {
					return errors.New(log)
				}
				return nil
			})
		}).inFleet(linked),
		attachedCase("at-rest", "A gateway that has found its servers opens no connection for a while, and logs nothing.", func(t *T) {
			t.findsGateway()
			link := t.gatewayLinks()[0]
			time.Sleep(time.Second)
			_, before := link.Count()
			logged := t.gateway[0].Log()
			t.secondProxy("")
			t.findsGateway()
			time.Sleep(longSilence)
			_, after := link.Count()
			t.want(after == before, "no connection", "%d", after-before)
			t.want(t.gateway[0].Log() == logged, "no line", "%s", strings.TrimPrefix(t.gateway[0].Log(), logged))
		}).inFleet(lab.TunnelOptions{Servers: 2}),
		attachedCase("answered-and-idle", "A young stream that has had its answer outlives a pause of its session.", func(t *T) {
			conn := t.open("127.77.1.1:80")
			in := bufio.NewReader(conn)
			get := func() {
				_ = conn.SetDeadline(time.Now().Add(client.Timeout))
				t.send(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
				reply, err := http.ReadResponse(in, nil)
				t.ok(err, "a reply")
				t.ok(reply.Body.Close(), "its body")
			}
			get()
			t.gateway.Signal(syscall.SIGSTOP)
			time.Sleep(longSilence)
			t.gateway.Signal(syscall.SIGCONT)
			get()
		}),
	}
}

func (t *T) gatewayLinks() (links []*lab.Server) {
	for _, name := range lab.GatewayNames(lab.Attached) {
		links = append(links, t.tunnel.GatewayLink(name))
	}
	return links
}
