package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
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
	"github.com/kegress/kegress/bench/internal/subject"
)

const useTLSGateway = "serve --gateway=" + lab.TLSGatewayURL

// dialledBy returns the name of the agent or gateway that dials for a new stream.
func (s sidecar) dialledBy(host string) string {
	s.t.Helper()
	address := lab.AddressOf(host)
	s.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, address+":7")
	dial, _ := s.lab.Journal.Await(lab.AgentDial, address+":7", patience)
	return dial.Agent
}

// usesGateway requires that new streams come to.
func (s sidecar) usesGateway() {
	s.t.Helper()
	n := 0
	labtest.Eventually(s.t, patience, func() error {
		if n++; !slices.Contains(lab.TLSGatewayAddresses, s.dialledBy(fmt.Sprint(s.Address, len(s.Process.Log()), n))) {
			return errors.New("streams go by plain Konnectivity")
		}
		return nil
	})
}

func gatewaysLog(t *testing.T, gateways lab.Gateways, text string) {
	t.Helper()
	labtest.Eventually(t, patience, func() error {
		for _, p := range gateways {
			if !strings.Contains(p.Log(), text) {
				return fmt.Errorf("no %q in:\n%s", text, p.Log())
			}
		}
		return nil
	})
}

func TestEachEndChecksTheOthersCertificate(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	other := pki.New("another CA", false)
	labtest.Check(t, errors.Join(os.WriteFile(l.Path("other-ca.crt"), other.PEM, 0o600), other.Issue("gateway.test").Write(l.Path("other")),
		l.TunnelCA.IssueToClient("konnectivity-client").Write(l.Path("hypershift"))))
	files := strings.NewReplacer("DIR", l.Dir)
	const (
		otherClient  = " --gateway-cert-path=DIR/other.crt --gateway-key-path=DIR/other.key"
		otherGateway = " --listen-cert-path=DIR/other.crt --listen-key-path=DIR/other.key"
		hypershift   = " --gateway-cert-path=DIR/hypershift.crt --gateway-key-path=DIR/hypershift.key"
	)
	for name, c := range map[string]struct{ sidecar, gateway, sidecarSays, gatewaySays string }{
		"the defaults":         {},
		"HyperShift's names":   {sidecar: hypershift + " --gateway-name=konnectivity-agent", gateway: "--listen-client-name=a,konnectivity-client"},
		"a CA of their own":    {sidecar: otherClient + " --gateway-ca-path=DIR/other-ca.crt --gateway-name=gateway.test", gateway: otherGateway + " --listen-client-ca-path=DIR/other-ca.crt"},
		"a stranger's gateway": {gateway: otherGateway, sidecarSays: "unknown authority"},
		"a stranger's sidecar": {sidecar: otherClient, sidecarSays: "unknown certificate authority", gatewaySays: "unknown authority"},
		"a gateway's name":     {sidecar: " --gateway-name=gateway.test", sidecarSays: `its certificate is for \"konnectivity-agent\"`},
		"a sidecar's name":     {sidecar: hypershift, gateway: "--listen-client-name=oauth", sidecarSays: "bad certificate", gatewaySays: `is for \"konnectivity-client\"`},
	} {
		t.Run(name, func(t *testing.T) {
			gateways := labtest.Must(l.StartGateways(lab.TLSGatewayURL, strings.Fields(files.Replace(c.gateway))...))(t)
			defer gateways.Kill()
			s := startSidecar(t, subject.At(l, server), useTLSGateway+files.Replace(c.sidecar), subject.Settings{})
			if c.sidecarSays == "" {
				s.usesGateway()
				return
			}
			if by := s.dialledBy(name); by != server.Agents[0].Name {
				t.Errorf("%s dialled", by)
			}
			s.logs("the gateway cannot be used", c.sidecarSays)
			gatewaysLog(t, gateways, c.gatewaySays)
		})
	}
}

// Both ends move to another CA. The open stream stays on its session, and resumes with the new certificates.
func TestGatewayCertificatesReload(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	issue := func(ca *pki.CA) {
		labtest.Check(t, errors.Join(os.WriteFile(l.Path("own-ca.crt"), ca.PEM, 0o600), ca.IssueToClient("own").Write(l.Path("own"))))
	}
	issue(pki.New("first", false))
	gateways := labtest.Must(l.StartGateways(lab.TLSGatewayURL,
		"--listen-cert-path="+l.Path("own.crt"), "--listen-key-path="+l.Path("own.key"), "--listen-client-ca-path="+l.Path("own-ca.crt")))(t)
	s := startSidecar(t, subject.At(l, server), useTLSGateway+" --gateway-ca-path={dir}/own-ca.crt --gateway-cert-path={dir}/own.crt --gateway-key-path={dir}/own.key", subject.Settings{})
	s.usesGateway()
	conn := labtest.Must(client.Open(client.SOCKS5, s.Address, somewhere+":7"))(t)
	defer conn.Close()

	labtest.Check(t, os.WriteFile(l.Path("own.key"), []byte("half a file"), 0o600))
	gateways.Signal(syscall.SIGHUP)
	gatewaysLog(t, gateways, "keeping the last good certificates")
	labtest.Check(t, errors.Join(server.Agents[0].Replace(), client.Exchange(conn, "echo -\n", "echo -\n")))

	issue(pki.New("second", false))
	gatewaysLog(t, gateways, `"reloaded"`)
	s.logs(`"reloaded"`)
	labtest.Check(t, errors.Join(server.Agents[0].Replace(), client.Exchange(conn, "again", "again")))
	s.usesGateway()
}

func TestTheGatewayKeepsToItsTLSProfile(t *testing.T) {
	t.Parallel()
	l, _ := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	for flag, works := range map[string]bool{"--tls-min-version=VersionTLS12": true, "--tls-min-version=VersionTLS13": false} {
		gateways := labtest.Must(l.StartGateways(lab.TLSGatewayURL, flag))(t)
		config := l.TunnelTLS()
		config.MaxVersion, config.InsecureSkipVerify = tls.VersionTLS12, true
		conn, err := tls.Dial("tcp", l.TrueAddress(lab.TLSGatewayAddresses[0]), config)
		if err == nil {
			_, err = io.ReadFull(conn, make([]byte, 8))
			_ = conn.Close()
		}
		if gateways.Kill(); (err == nil) != works {
			t.Errorf("%s: TLS 1.2 gave %v", flag, err)
		}
	}
}

func TestAGatewaysNameIsResolvedAgain(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.EarlyOK, lab.HTTPConnect))
	gateways := labtest.Must(l.StartGateways(lab.TLSGatewayURL))(t)
	s := startSidecar(t, subject.At(l, server), useTLSGateway, subject.Settings{})
	for i, address := range lab.TLSGatewayAddresses {
		host, _, _ := strings.Cut(address, ":")
		l.DNS.Set(lab.TLSGatewayName, lab.Record{Addrs: []string{host}, TTL: 1})
		if s.usesGateway(); s.dialledBy(address) != address {
			t.Errorf("%s is not used", address)
		}
		gateways[i].Kill()
	}
}

func TestTheLibraryUsesTLSGateways(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.EarlyOK, lab.GRPC))
	labtest.Must(l.StartGateways(lab.TLSGatewayURL))(t)
	config := libraryConfig(l, server)
	config.Konnectivity.Gateway, config.Konnectivity.GatewayName = lab.TLSGatewayURL, "konnectivity-agent"
	conn := labtest.Must(newDialer(t, config).DialContext(t.Context(), "tcp", somewhere+":7"))(t)
	defer conn.Close()
	labtest.Check(t, client.Exchange(conn, "way\n", "tunnel\n"))
	labtest.Check(t, errors.Join(server.Servers[0].Replace(), client.Exchange(conn, "again", "again")))
}

func TestProbeNamesTheGateway(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	gateways := labtest.Must(l.StartGateways(lab.GatewayAddress, "--log-level=debug"))(t)
	p := newProber(t, subject.At(l, server), subject.Settings{Flags: "--gateway=" + lab.GatewayAddress})
	r := p.finds(probed("ldap://dc.corp.test", "", "by the gateway"))[0]
	if slices.ContainsFunc(r.Notes, func(note string) bool { return strings.Contains(note, "gateway") }) || r.Resumptions > 0 {
		t.Errorf("the gateway is said to be missing: %q", r.Notes)
	}
	restarted := make(chan error)
	go func() {
		l.Journal.Await(lab.Arrival, "", patience)
		err := server.Agents[0].Replace()
		gatewaysLog(t, gateways, "session resumed")
		time.Sleep(200 * time.Millisecond) // for the sidecar to hear of it
		gateways.Kill()
		_, again := l.StartGateways(lab.GatewayAddress)
		restarted <- errors.Join(err, again)
	}()
	run(t, 1, append(p.argv, "https://a.public.test/lab/hold"), p.env, "at "+lab.GatewayAddress, "resumptions 1", "http FAILED", "failure gateway: broken", "the gateway's log")
	labtest.Check(t, <-restarted)
}
