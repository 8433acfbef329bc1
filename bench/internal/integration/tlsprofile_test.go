package integration

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/proxy"
)

// helloTaker is a server that notes each ClientHello, and goes no further.
type helloTaker struct {
	address string
	hellos  chan *tls.ClientHelloInfo
}

func takeHellos(t *testing.T) helloTaker {
	listener := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	h := helloTaker{listener.Addr().String(), make(chan *tls.ClientHelloInfo, 1)}
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		select {
		case h.hellos <- hello:
		default:
		}
		return nil, errors.New("enough")
	}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.SetDeadline(time.Now().Add(patience))
			_ = tls.Server(conn, config).Handshake()
			_ = conn.Close()
		}
	}()
	return h
}

// offers requires that the first hello keeps to profile.
func (h helloTaker) offers(t *testing.T, profile proxy.TLSProfile) {
	t.Helper()
	select {
	case hello := <-h.hellos:
		// TLS 1.3's own suites cannot be chosen.
		suites := slices.DeleteFunc(hello.CipherSuites, func(id uint16) bool { return id>>8 == 0x13 })
		if slices.Min(hello.SupportedVersions) != profile.MinVersion || !slices.Equal(suites, profile.CipherSuites) {
			t.Errorf("it offered versions %x and suites %x, want %x", hello.SupportedVersions, suites, profile)
		}
	case <-time.After(patience):
		t.Error("no ClientHello came")
	}
}

func TestTLSFlagsApplyToEachPeer(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	place := subject.At(l, server)
	const listed, unlisted = tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	for name, c := range map[string]struct {
		flags   string
		profile proxy.TLSProfile
	}{
		"version": {"--tls-min-version=VersionTLS13", proxy.TLSProfile{MinVersion: tls.VersionTLS13}},
		"suites":  {"--tls-cipher-suites=" + tls.CipherSuiteName(listed), proxy.TLSProfile{MinVersion: tls.VersionTLS12, CipherSuites: []uint16{listed}}},
	} {
		peer := func(peer string, speak func(t *testing.T, address string)) {
			t.Run(name+"/"+peer, func(t *testing.T) {
				h := takeHellos(t)
				speak(t, h.address)
				h.offers(t, c.profile)
			})
		}
		start := func(t *testing.T, place subject.Place, flags string) sidecar {
			return startSidecar(t, place, "serve "+c.flags+" "+flags, subject.Settings{})
		}
		const noTunnel = "--rule=127.0.0.1=direct "
		for _, mode := range lab.Modes {
			peer("konnectivity-"+mode, func(t *testing.T, address string) {
				start(t, subject.Place{Lab: l, Mode: mode, Address: address}, "").fails(client.Connect, somewhere+":7", "")
			})
		}
		peer("proxy", func(t *testing.T, address string) {
			s := startSidecar(t, subject.Place{Lab: l, Mode: "none"}, "serve "+c.flags+" --https-proxy=https://"+address, subject.Settings{})
			s.fails(client.Connect, "idp.shared.test:443", "")
		})
		peer("origin", func(t *testing.T, address string) { start(t, place, noTunnel).kept()("https://" + address + "/") })
		peer("monitor", func(t *testing.T, address string) {
			start(t, place, noTunnel+"--monitor-interval=1s --monitor=https://"+address)
		})
		peer("probe", func(t *testing.T, address string) { start(t, place, noTunnel).probe(1, "https://"+address) })
		peer("kube-apiserver", func(t *testing.T, address string) {
			kubeconfig := strings.Replace(string(labtest.Must(os.ReadFile(l.Path("kubeconfig")))(t)), l.API.Address, address, 1)
			labtest.Check(t, os.WriteFile(l.Path("kubeconfig-"+name), []byte(kubeconfig), 0o600))
			start(t, place, "--kubeconfig={dir}/kubeconfig-"+name).fails(client.Connect, "web.apps.svc:7", "")
		})
		peer("RoundTrip", func(t *testing.T, address string) {
			_, _ = get(newDialer(t, proxy.Config{Konnectivity: proxy.Konnectivity{Disabled: true}, TLS: c.profile, Routing: proxy.Routing{DirectDeny: []netip.Prefix{}}}), "https://"+address)
		})
		t.Run(name+"/listener", func(t *testing.T) {
			address := freeAddress(t)
			start(t, place, "--listen=tls://"+address+listenerFiles(t, l, l.TunnelCA, l.TunnelCA)).logs("serving")
			try := func(version, suite uint16) error {
				config := l.TunnelTLS()
				config.MaxVersion, config.CipherSuites = version, []uint16{suite}
				return connectOn(tls.Client(dialListener(t, "tcp", address), config))
			}
			labtest.Check(t, try(c.profile.MinVersion, listed))
			if try(tls.VersionTLS12, unlisted) == nil {
				t.Error("it served TLS 1.2 with another suite")
			}
		})
	}
}
