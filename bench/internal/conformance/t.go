package conformance

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// patience is how long a case waits for what should happen at once.
const patience = 5 * time.Second

// T is a case in progress. Its checks end the case at the first failure, so
// only the case's own goroutine may call them.
type T struct {
	runner  *Runner
	place   subject.Place
	lab     *lab.Lab
	tunnel  *lab.Tunnel  // nil in a shared lab
	link    *lab.Server  // in front of the Konnectivity server, if prepare put one there
	gateway lab.Gateways // nil in a shared lab
	// gatewayAt is where they are started: by default where the subject has them.
	gatewayAt string
	front     client.Front
	proxy     subject.Endpoint
	// earlyOK says that the Konnectivity server answers 200 before it has dialled.
	earlyOK bool
	// id is in every name and token of this case, to find its events by.
	id       string
	tokens   atomic.Int64
	flags    string
	cleanups []func()
	// succeeded says that a visit has worked, so the case needs no further positive control.
	succeeded atomic.Bool
}

// verdict ends a case early, by panic.
type verdict struct {
	status             Status
	expected, observed string
}

func newT(r *Runner, c Case) *T {
	return &T{runner: r, place: r.Place, lab: r.Place.Lab, front: c.front, id: "c" + strings.ToLower(rand.Text()[:9]), flags: c.settings.Flags}
}

func (t *T) setUp(c Case) {
	if c.sharing == ownLab {
		c.fleet.Mode, c.fleet.Konnectivity = t.runner.Mode, t.place.Konnectivity
		own, tunnel, err := lab.StartWithTunnel(lab.Options{}, c.fleet)
		t.ok(err, "the lab to start")
		t.lab, t.tunnel = own, tunnel
		t.cleanups = append(t.cleanups, t.lab.Close)
		t.place = subject.At(t.lab, t.tunnel)
		if t.gatewayAt = t.runner.Subject.Gateway; t.gatewayAt != "" {
			t.startGateway()
		}
	}
	t.earlyOK = t.place.EarlyOK
	if c.prepare != nil {
		c.prepare(t)
	}
	c.settings.Flags = t.flags
	t.useProxy(c.settings, c.sharing)
	if c.fleet.Strategy == "" { // under another, no sidecar finds a gateway
		t.awaitSession()
	}
}

// useProxy points the case at a proxy with those settings, which it starts if need be.
func (t *T) useProxy(settings subject.Settings, s sharing) {
	var running *subject.Running
	var err error
	if s == shared {
		running, err = t.runner.sharedProxy(settings)
	} else if running, err = t.runner.Subject.Start(t.place, settings); err == nil {
		t.cleanups = append(t.cleanups, running.Stop)
	}
	t.ok(err, "the proxy to start")
	t.proxy = running.Endpoints[t.front]
}

// startTunnel adds a tunnel to the lab, in the run's mode and with its binaries.
func (t *T) startTunnel(o lab.TunnelOptions) *lab.Tunnel {
	o.Mode, o.Konnectivity = t.runner.Mode, t.place.Konnectivity
	tunnel, err := t.lab.StartTunnel(o)
	t.ok(err, "a second Konnectivity server")
	return tunnel
}

func (t *T) cleanUp() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}

func (t *T) closeLater(c io.Closer) { t.cleanups = append(t.cleanups, func() { _ = c.Close() }) }

// want fails the case unless holds.
func (t *T) want(holds bool, expected, format string, args ...any) {
	if holds {
		return
	}
	observed := fmt.Sprintf(format, args...)
	if seen := t.lab.Journal.Find("", t.id); len(seen) > 0 {
		observed += fmt.Sprintf("; the lab saw %q", seen[:min(len(seen), 6)])
	}
	panic(verdict{Failed, expected, observed})
}

// ok fails the case on an error, or skips it if this system cannot do what was asked.
func (t *T) ok(err error, expected string) {
	if errors.Is(err, errors.ErrUnsupported) {
		panic(verdict{Skipped, "", err.Error()})
	}
	t.want(err == nil, expected, "%v", err)
}

// eventually polls check until it returns nil.
func (t *T) eventually(within time.Duration, expected string, check func() error) {
	deadline := time.Now().Add(within)
	for {
		// The clock is read before the check, so a slow machine gets its last try.
		late, err := time.Now().After(deadline), check()
		if err == nil || late {
			t.ok(err, fmt.Sprintf("%s within %s", expected, within))
			return
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// host returns this case's own name in a zone.
func (t *T) host(zone string) string { return t.id + "." + zone }

// corp returns a target that the default NO_PROXY lists.
func (t *T) corp(port string) string { return t.host(lab.CorpZone) + ":" + port }

// public returns a target that only the customer's proxy can resolve.
func (t *T) public(port string) string { return t.host(lab.PublicZone) + ":" + port }

// anywhere returns a target that every way can reach, so only the way can be wrong.
func (t *T) anywhere(zone string, service lab.Service) string {
	return t.host(zone) + ":" + t.lab.DirectPort(service)
}

func (t *T) token() string { return fmt.Sprintf("%s-%d.", t.id, t.tokens.Add(1)) }

func (t *T) newVisit(protocol client.Protocol, target string) client.Visit {
	return client.Visit{Protocol: protocol, Target: target, Token: t.token(), Roots: t.lab.OriginCA.Pool}
}

// web is HTTP on the Forward front, and HTTPS on the others, with its port.
func (t *T) web() (client.Protocol, string) {
	if t.front == client.Forward {
		return client.HTTP, "80"
	}
	return client.HTTPS, "443"
}

// try runs a visit and checks its way. Any goroutine may call it.
func (t *T) try(way lab.Way, v client.Visit) error {
	if err := v.Through(t.front, t.proxy.Address); err != nil {
		return err
	}
	t.succeeded.Store(true)
	return t.cameBy(way, v.Token)
}

func (t *T) cameBy(way lab.Way, token string) error {
	arrival, ok := t.lab.Journal.Await(lab.Arrival, token, patience)
	switch {
	case !ok:
		return errors.New("no origin saw it")
	case arrival.Way != way:
		return fmt.Errorf("it came by %s", arrival.Way)
	}
	return nil
}

// goes requires that a visit succeeds, by way.
func (t *T) goes(way lab.Way, protocol client.Protocol, target string) {
	t.ok(t.try(way, t.newVisit(protocol, target)), fmt.Sprintf("%s to %s to arrive by %s", protocol, target, way))
}

// fails requires that a visit fails and reaches no origin.
func (t *T) fails(protocol client.Protocol, target string) error {
	v := t.newVisit(protocol, target)
	err := v.Through(t.front, t.proxy.Address)
	t.want(err != nil, fmt.Sprintf("%s to %s to fail", protocol, target), "it succeeded")
	t.never(lab.Arrival, v.Token)
	return err
}

// refused requires a refusal with that HTTP status and phrase, or that SOCKS5 code.
func (t *T) refused(err error, status int, phrase string, socksCode int) {
	if t.resetInstead(err) {
		if t.runner.Subject.Kegress {
			t.logged(phrase, `"level":"WARN"`)
		}
		return
	}
	refusal, ok := errors.AsType[*client.Refusal](err)
	if t.front == client.SOCKS5 {
		t.want(ok && refusal.Code == socksCode, fmt.Sprintf("SOCKS5 reply %d", socksCode), "%v", err)
		return
	}
	t.want(ok && refusal.Code == status && strings.Contains(refusal.Reason, phrase), fmt.Sprintf("%d %s", status, phrase), "%v", err)
}

// resetInstead reports a reset that stands for a refusal. An early-200 server
// tells of a failed dial only after the client has been answered.
func (t *T) resetInstead(err error) bool {
	return t.earlyOK && t.front != client.Forward && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE))
}

// saw requires an event.
func (t *T) saw(kind lab.Kind, text string) lab.Event {
	e, ok := t.lab.Journal.Await(kind, text, patience)
	t.want(ok, fmt.Sprintf("%s to see %s", kind, text), "it did not")
	return e
}

// never requires that there has been no such event.
func (t *T) never(kind lab.Kind, text string) {
	found := t.lab.Journal.Find(kind, text)
	t.want(len(found) == 0, fmt.Sprintf("%s not to see %s", kind, text), "%q", found)
}

// dial connects to the proxy itself.
func (t *T) dial() *net.TCPConn {
	conn, err := client.Dial(t.proxy.Address)
	t.ok(err, "the proxy to accept a connection")
	t.closeLater(conn)
	return conn
}

// open asks for a stream.
func (t *T) open(target string) *net.TCPConn {
	conn, err := client.Open(t.front, t.proxy.Address, target)
	t.ok(err, "a stream to "+target)
	t.closeLater(conn)
	return conn
}

func (t *T) send(conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	t.ok(err, "the proxy to take the client's bytes")
}

// exchange sends text, if any, and requires want next.
func (t *T) exchange(conn net.Conn, text, want string) {
	t.ok(client.Exchange(conn, text, want), fmt.Sprintf("%.60q", want))
}

// echoing opens a stream to an echo server and proves it.
func (t *T) echoing() (conn *net.TCPConn, token string) {
	conn, token = t.open(t.corp("7")), t.token()
	t.exchange(conn, "echo "+token+"\n", "echo "+token+"\n")
	t.succeeded.Store(true)
	return conn, token
}

// rest reads until the connection ends.
func (t *T) rest(conn net.Conn) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(2 * patience))
	data, err := io.ReadAll(conn)
	return string(data), err
}

// logged requires a line of the proxy's output that has all the parts, and returns it.
func (t *T) logged(parts ...string) (found string) {
	t.eventually(patience, fmt.Sprintf("a log line with %q", parts), func() error {
		log := t.proxy.Process.Log()
		for found = range strings.Lines(log) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(found, part) }) {
				return nil
			}
		}
		return fmt.Errorf("the log ends %q", log[max(0, len(log)-600):])
	})
	return found
}
