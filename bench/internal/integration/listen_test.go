package integration

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

func freeAddress(t *testing.T) string { return "127.0.0.1:" + labtest.Must(process.FreePort())(t) }

func dialListener(t *testing.T, network, address string) net.Conn {
	conn := labtest.Must(net.DialTimeout(network, address, patience))(t)
	t.Cleanup(func() { _ = conn.Close() })
	labtest.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// connectOn requires that a CONNECT on conn leads through the tunnel.
func connectOn(conn net.Conn) error {
	return errors.Join(
		client.Exchange(conn, client.Request(client.Connect, somewhere+":7"), "HTTP/1.1 200 Connection established\r\n\r\n"),
		client.Exchange(conn, "way "+rand.Text()+"\n", string(lab.ViaTunnel)+"\n"), conn.Close())
}

// commandOf returns another command with the sidecar's settings.
func (s sidecar) commandOf(args ...string) []string {
	return slices.Concat(s.Argv[:1], args, s.Argv[2:])
}

// listenerFiles writes the files of a tls:// listener, and returns their flags.
func listenerFiles(t *testing.T, l *lab.Lab, server, clients *pki.CA) string {
	labtest.Check(t, errors.Join(server.Issue("127.0.0.1").Write(l.Path("listen")), os.WriteFile(l.Path("clients.crt"), clients.PEM, 0o600)))
	return " --listen-cert-path={dir}/listen.crt --listen-key-path={dir}/listen.key --listen-client-ca-path={dir}/clients.crt"
}

func TestListenOnMutualTLS(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	first, second, address := pki.New("first", false), pki.New("second", false), freeAddress(t)
	s := startSidecar(t, subject.At(l, server), "serve --listen=tls://"+address+listenerFiles(t, l, first, first), subject.Settings{})
	s.logs("serving")
	sessions := tls.NewLRUClientSessionCache(1)
	dial := func(trusted *pki.CA, certs ...tls.Certificate) net.Conn {
		return tls.Client(dialListener(t, "tcp", address), &tls.Config{ServerName: "127.0.0.1", RootCAs: trusted.Pool, Certificates: certs, ClientSessionCache: sessions})
	}
	old, renewed := first.Issue("apiserver-1").TLS, second.Issue("apiserver-2").TLS

	for name, conn := range map[string]net.Conn{"no certificate": dial(first), "another CA's": dial(first, renewed), "no TLS": dialListener(t, "tcp", address)} {
		if connectOn(conn) == nil {
			t.Errorf("a client with %s was served", name)
		}
	}
	s.logs(`"hop":"client"`, "didn't provide a certificate")
	if dials := l.Journal.Find(lab.AgentDial, somewhere); len(dials) > 0 {
		t.Errorf("dialled for a refused client: %q", dials)
	}
	labtest.Check(t, connectOn(dial(first, old)))
	s.logs(`"client_name":"apiserver-1"`, `"front":"connect"`, `"route":"tunnel"`)
	labtest.Check(t, client.Exchange(dial(first, old), "GET http://"+somewhere+"/ HTTP/1.0\r\n\r\n", "HTTP/1."))
	s.logs(`"client_name":"apiserver-1"`, `"front":"http"`)

	listenerFiles(t, l, first, second)
	labtest.Eventually(t, patience, func() error { return connectOn(dial(first, renewed)) })
	if connectOn(dial(first, old)) == nil {
		t.Error("a client of the dropped CA was served")
	}
	listenerFiles(t, l, second, second)
	labtest.Eventually(t, patience, func() error { return connectOn(dial(second, renewed)) })

	labtest.Check(t, os.WriteFile(l.Path("clients.crt"), []byte("half a file"), 0o600))
	s.logs("reload failed", "holds no PEM certificate")
	labtest.Check(t, connectOn(dial(second, renewed)))
}

func TestListenOnUnixSocket(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	socket, address := l.Path("egress.sock"), freeAddress(t)
	flags := []string{"--listen=unix://" + socket, "--listen=" + address, "--shutdown-delay=0s", "--konnectivity-hostname=127.0.0.1",
		"--konnectivity-port=" + strings.TrimPrefix(server.Address, "127.0.0.1:"),
		"--ca-cert-path=" + l.Path("ca.crt"), "--tls-cert-path=" + l.Path("client.crt"), "--tls-key-path=" + l.Path("client.key")}
	command := func(name string) []string { return append([]string{labtest.Kegress(t), name}, flags...) }
	serve := func() *process.Process {
		p := labtest.Must(process.Start(command("serve"), nil, l.Path(rand.Text()), nil))(t)
		t.Cleanup(p.Kill)
		// Not the default port.
		sidecar{Endpoint: subject.Endpoint{Process: p}, t: t}.logs(fmt.Sprintf(`"addresses":["unix://%s",%q]`, socket, address))
		return p
	}

	labtest.Check(t, os.WriteFile(socket, []byte("keep"), 0o600))
	run(t, 1, command("serve"), []string{}, "is no socket")
	if text, err := os.ReadFile(socket); string(text) != "keep" {
		t.Fatalf("the plain file now holds %q, %v", text, err)
	}
	labtest.Check(t, os.Remove(socket))

	p := serve()
	if mode := labtest.Must(os.Stat(socket))(t).Mode(); mode != fs.ModeSocket|0o660 {
		t.Errorf("the socket's mode is %v", mode)
	}
	run(t, 0, command("ready"), []string{})
	run(t, 1, command("serve"), []string{}, "another process listens")
	labtest.Check(t, errors.Join(connectOn(dialListener(t, "unix", socket)), connectOn(dialListener(t, "tcp", address))))
	sidecar{Endpoint: subject.Endpoint{Process: p}, t: t}.logs(`"client":"unix://`+socket, `"result":"ok"`)

	p.Kill()
	labtest.Must(os.Stat(socket))(t)
	run(t, 1, command("ready"), []string{}, "not ready")
	p = serve()
	conn := dialListener(t, "unix", socket)
	labtest.Check(t, client.Exchange(conn, client.SOCKSGreeting+client.Request(client.SOCKS5, somewhere+":7")+"source x 1000000\n", "\x05\x00\x05\x00"))
	labtest.Must(io.CopyN(io.Discard, conn, 8))(t)
	if got, want := lab.Checksum(conn), lab.Checksum(lab.Pattern(1000000)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	labtest.Check(t, conn.Close())

	if p.Signal(syscall.SIGTERM); !p.Exited(patience) {
		t.Fatal("it did not stop")
	}
	if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left after an orderly stop: %v", err)
	}
}
