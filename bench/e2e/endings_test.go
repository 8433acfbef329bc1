//go:build e2e

package e2e

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

func TestHowStreamsEnd(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	t.Parallel()
	sideBySide(t, map[string]func(*testing.T){
		"server has left the Service": streamsEndOnAnUnlistedServer,
		"sidecar is killed":           killedSidecarLeavesAReset,
		"gateway is killed":           killedGatewayLeavesAReset,
		"reset through a proxy":       resetReachesTheProxy,
		"agent's link is lost":        dialsEndWhenAnAgentIsLost,
	})
}

// wantReset reads conn to its end, which must be a reset.
func wantReset(t *testing.T, who string, conn net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, conn)
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%s got %v, want a reset", who, cmp.Or(err, io.EOF))
	}
}

func wantEOF(t *testing.T, who string, conn net.Conn) {
	t.Helper()
	n, err := io.Copy(io.Discard, conn)
	if n > 0 || err != nil {
		t.Errorf("%s got %d more bytes and %v, want only an EOF", who, n, cmp.Or(err, io.EOF))
	}
}

// An anonymous LDAP bind, its success, and the unbind on which a directory closes.
const (
	ldapBind   = "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00"
	ldapBound  = "\x30\x0c\x02\x01\x01\x61\x07\x0a\x01\x00\x04\x00\x04\x00"
	ldapUnbind = "\x30\x05\x02\x01\x02\x42\x00"
)

func streamsEndOnAnUnlistedServer(t *testing.T) {
	server := lab.Binaries{Server: labtest.Konnectivity(t, labtest.EarlyOK).Server}
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect, Servers: 2, Konnectivity: server})
	leaving, staying := tunnel.Servers[0], tunnel.Servers[1]
	staying.Kill() // so that every stream is on the other
	counter := labtest.Must(l.StartLink(0, tunnel.Address))(t)
	place := subject.At(l, tunnel)
	place.Address = counter.Address
	s := startSidecar(t, shipped, place, "")

	web := open(t, s.Address, "sso.corp.test:443")
	secured := tls.Client(web, &tls.Config{RootCAs: l.OriginCA.Pool, ServerName: "sso.corp.test"})
	labtest.Check(t, secured.Handshake())
	directory := open(t, s.Address, "dc.corp.test:389")
	labtest.Check(t, client.Exchange(directory, ldapBind, ldapBound))
	other := open(t, s.Address, "shell.corp.test:22")
	labtest.Check(t, client.Exchange(other, "", lab.Greeting))

	labtest.Check(t, staying.Start())
	leaving.Unlist()
	time.Sleep(1500 * time.Millisecond) // a young stream's end is not questioned
	for _, conn := range []net.Conn{web, directory, other} {
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
	}
	_, before := counter.Count()
	labtest.Must(fmt.Fprintf(secured, "GET / HTTP/1.0\r\n%s: source\r\n\r\n", lab.DoField))(t)
	resp := labtest.Must(http.ReadResponse(bufio.NewReader(secured), nil))(t)
	defer resp.Body.Close()
	if got := lab.Checksum(resp.Body); got != lab.Checksum(lab.Pattern(lab.SourceSize)) {
		t.Errorf("the TLS client got %s", got)
	}
	wantEOF(t, "the TLS client", web)
	labtest.Check(t, client.Exchange(directory, ldapUnbind, ""))
	wantEOF(t, "the LDAP client", directory)
	if _, after := counter.Count(); after > before {
		t.Errorf("their ends took %d handshakes", after-before)
	}

	const size = 1 << 20
	labtest.Must(fmt.Fprintln(other, "source -", size))(t)
	time.Sleep(time.Second) // a reset that came now would overtake what the client has yet to read
	labtest.Check(t, readPattern(other, 0, size))
	wantReset(t, "a client of another protocol", other)
}

func killedSidecarLeavesAReset(t *testing.T) {
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	s := startSidecar(t, shipped, subject.At(l, tunnel), "")
	conn := download(t, s, 1)[0]
	labtest.Check(t, readPattern(conn, 0, 100_000))
	s.Process.Kill()
	wantReset(t, "the client", conn)
}

// startWithGateway returns a sidecar that uses a real, attached gateway, and that gateway.
func startWithGateway(t *testing.T, flags string) (subject.Endpoint, *process.Process) {
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	gateway := labtest.Must(tunnel.Attach(shipped, "gateway"))(t)
	s := startSidecar(t, shipped, subject.At(l, tunnel), "--gateway="+lab.Attached+" "+flags)
	labtest.Eventually(t, client.Timeout, logged(s.Process, "new streams use the gateway"))
	return s, gateway
}

func killedGatewayLeavesAReset(t *testing.T) {
	s, gateway := startWithGateway(t, "")
	near, far := startPeer(t).connect(t, s.Address)
	labtest.Check(t, client.Exchange(near, "half an upload", ""))
	labtest.Check(t, client.Exchange(far, "", "half an upload"))
	gateway.Kill()
	wantReset(t, "the target", far)
}

func resetReachesTheProxy(t *testing.T) {
	proxy := startPeer(t)
	s, _ := startWithGateway(t, "--https-proxy=http://"+proxy.Addr().String())
	near := labtest.Must(client.Dial(s.Address))(t)
	defer near.Close()
	labtest.Check(t, client.Exchange(near, client.Request(client.Connect, "upload.public.test:443"), ""))
	far := proxy.accept(t)
	labtest.Must(http.ReadRequest(bufio.NewReader(far)))(t)
	labtest.Check(t, client.Exchange(far, "HTTP/1.1 200 OK\r\n\r\n", ""))
	labtest.Check(t, client.ReadAnswer(client.Connect, near))
	labtest.Check(t, client.Exchange(near, "half an upload", ""))
	labtest.Check(t, client.Exchange(far, "", "half an upload"))
	labtest.Check(t, errors.Join(near.SetLinger(0), near.Close()))
	wantReset(t, "the proxy", far)
}

// An old server has answered these dials already, and never says that they were lost. Their clients wait for a greeting.
func dialsEndWhenAnAgentIsLost(t *testing.T) {
	const dials, dialTimeout = 300, 3 * time.Second
	server := lab.Binaries{Server: labtest.Konnectivity(t, labtest.EarlyOK).Server}
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect, Agents: 2, RTT: 40 * time.Millisecond, Konnectivity: server})
	s := startSidecar(t, shipped, subject.At(l, tunnel), "--dial-timeout="+dialTimeout.String())
	var greeted atomic.Int64
	var dialling sync.WaitGroup
	defer dialling.Wait()
	dialling.Go(func() {
		labtest.All(t, "dials", dials, 10*time.Millisecond, func(int) error {
			conn, err := client.OpenBy(time.Now().Add(2*dialTimeout), client.Connect, s.Address, "127.77.1.1:22")
			if err == nil {
				defer conn.Close()
				err = client.Exchange(conn, "", lab.Greeting)
			}
			if err == nil {
				greeted.Add(1)
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
			return nil // a dial that fails in time has ended
		})
	})
	for range 3 {
		time.Sleep(500 * time.Millisecond)
		labtest.Check(t, tunnel.Agents[0].Replace())
	}
	dialling.Wait()
	if greeted.Load() < dials/2 {
		t.Errorf("only %d were greeted, though one agent was always there", greeted.Load())
	}
}
