package conformance

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

func limitCases() []Case {
	recovers := func(t *T) {
		t.eventually(patience, "new connections to work", func() error { return t.try(lab.ViaTunnel, t.newVisit(client.HTTP, t.corp("80"))) })
	}
	return slices.Concat(
		check("faults/connection-limit", Choice, "A client beyond the limit is told so.", func(t *T) {
			time.Sleep(100 * time.Millisecond) // for the check that it listens to end
			first := t.dial()
			t.dial()
			t.refused(t.failsWeb(t.host(lab.CorpZone)), http.StatusServiceUnavailable, "kegress: overloaded", 1)
			_ = first.Close()
			recovers(t)
		}).flags("--max-connections=2").alone(ownProcess).on(client.Fronts...),
		check("faults/header-limit", Choice, "A head that is too large gets 431.", func(t *T) {
			start := map[client.Front]string{client.Connect: "CONNECT a.corp.test:7", client.Forward: "GET http://a.corp.test/"}[t.front]
			t.refused(t.ask(start+" HTTP/1.1\r\nHost: a\r\nFiller: "+strings.Repeat("x", 80<<10)+"\r\n\r\n"), http.StatusRequestHeaderFieldsTooLarge, "", 0)
		}).on(client.Connect, client.Forward),
		check("faults/handshake-limit", Choice, "A client that never finishes its request is dropped.", func(t *T) {
			conn := t.dial()
			t.send(conn, map[client.Front]string{client.SOCKS5: client.SOCKSGreeting + "\x05", client.Connect: "CONNECT a", client.Forward: "GET http://a"}[t.front])
			t.ends(conn, "the connection to close")
			t.ends(t.dial(), "a silent connection to close")
		}).flags("--handshake-timeout=1s").on(client.Fronts...),
		check("faults/stalled-client", Choice, "A client that stops reading is reset, and the agent's other streams go on.", func(t *T) {
			conn := t.open(t.corp("7"))
			if t.front == client.Forward {
				t.send(conn, strings.Repeat(t.request(http.MethodGet, "/", t.token(), do("source")), 20))
			} else {
				t.send(conn, "source "+t.token()+" 1000000000\n")
			}
			time.Sleep(time.Second)
			t.logged(`"result":"stalled"`)
			_, err := t.rest(conn)
			t.want(errors.Is(err, syscall.ECONNRESET), "a reset", "%v", err)
			recovers(t)
		}).flags("--stall-timeout=1s --gateway=").alone(ownLab).on(client.Connect, client.Forward),
		[]Case{
			check("faults/slow-client", Choice, "A client that reads slowly, or is idle, is left alone.", func(t *T) {
				_, err := t.proxy.Process.Usage()
				t.ok(err, "a system that shows a slow reader's progress")
				idle, _ := t.echoing()
				slow := t.open(t.corp("7"))
				const size = 12 << 20
				t.send(slow, fmt.Sprintf("source %s %d\n", t.token(), size))
				var start strings.Builder
				for range 40 {
					_, err := io.CopyN(&start, slow, 100)
					t.ok(err, "a kilobyte a second to be enough")
					time.Sleep(100 * time.Millisecond)
				}
				_ = slow.SetDeadline(time.Now().Add(time.Minute))
				t.sameAsPattern(lab.Checksum(io.MultiReader(strings.NewReader(start.String()), slow)), size)
				t.goesOn(idle)
			}).flags("--stall-timeout=1s").alone(ownLab),
			check("faults/aborted-download", Choice, "Downloads that are broken off during uploads do not deadlock the agent with its server.", func(t *T) {
				const size = 3000000
				for range 4 {
					t.ok(together(4, func(i int) error {
						conn, err := client.Open(t.front, t.proxy.Address, t.corp("7"))
						if err != nil {
							return err
						}
						defer conn.Close()
						if i%2 == 0 {
							fmt.Fprintln(conn, "source -", size)
							_, err = io.CopyN(io.Discard, conn, size/10)
							return err
						}
						fmt.Fprintln(conn, "sink -", size)
						_, _ = io.Copy(conn, lab.Pattern(size)) // the checksum tells
						return client.Exchange(conn, "", lab.Checksum(lab.Pattern(size)))
					}), "the transfers to go on")
				}
			}).alone(ownLab),
			check("faults/dial-limit", Choice, "A dial beyond the limit is refused at once.", func(t *T) {
				t.lab.DNS.Set(t.name(), lab.Record{Mute: true})
				waiting := t.dial()
				t.send(waiting, client.Request(client.Connect, t.name()+":7"))
				t.saw(lab.DNSQuery, t.name())
				t.refused(t.fails(client.Echo, t.corp("7")), http.StatusServiceUnavailable, "kegress: overloaded", 0)
				_ = waiting.Close()
				recovers(t)
			}).flags("--max-pending-dials=1").alone(ownProcess),
			check("faults/out-of-descriptors", Contract, "Running out of descriptors does not end the process.", func(t *T) {
				open, _ := t.echoing()
				t.ok(t.proxy.Process.LimitDescriptors(40), "a lower limit")
				var crowd []net.Conn
				for range 60 {
					crowd = append(crowd, t.dial())
				}
				time.Sleep(300 * time.Millisecond)
				t.exchange(open, "still here", "still here")
				for _, conn := range crowd {
					_ = conn.Close()
				}
				t.eventually(patience, "new connections to work", func() error { return t.tryReach(t.host(lab.CorpZone)) })
			}).alone(ownProcess),
		},
	)
}
