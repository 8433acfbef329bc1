package path

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	toName   = Request{Target: target.Target{Host: "a.test", Port: 7}}
	failures = map[string]error{
		"refused":   tunnel.ErrRefused,
		"no-agent":  tunnel.ErrNoAgent,
		"no-server": tunnel.ErrUnreachable,
		"frozen":    tunnel.ErrAgentSilent,
	}
	scopes = map[string]dial.Scope{"no-agent": dial.OfCarrier, "no-server": dial.OfAll, "frozen": dial.OfAll}
)

// script is a carrier whose address 10.0.0.N does the Nth of its outcomes: "ok",
// "slow", "hangs", or a key of failures. One that starts with "late-" is known only
// after the dial has returned, and "read-" is that with the client's bytes read.
// A target that is reached answers with its N.
type script struct {
	outcomes []string
	mu       sync.Mutex
	dialled  string
}

func (s *script) attempt(address string) dial.Attempt {
	n := netip.MustParseAddrPort(address).Addr().As4()[3]
	outcome, late := strings.CutPrefix(s.outcomes[n-1], "late-")
	outcome, read := strings.CutPrefix(outcome, "read-")
	open := func(ctx context.Context, _ bool) (net.Conn, error) {
		s.mu.Lock()
		s.dialled += fmt.Sprint(n)
		s.mu.Unlock()
		switch outcome {
		case "hangs":
			<-ctx.Done()
			return nil, ctx.Err()
		case "slow":
			time.Sleep(time.Second)
		case "frozen":
			time.Sleep(7 * time.Second)
		}
		err := failures[outcome]
		if err != nil && !late && !read {
			return nil, err
		}
		near, far := pipe.New()
		go func() {
			if _, readErr := far.Read(make([]byte, 1)); err == nil && readErr == nil {
				_, _ = fmt.Fprint(far, n)
			}
		}()
		if late && err != nil {
			err = dial.Unread{Err: err}
		}
		if late || read {
			return unconfirmed{near, err}, nil
		}
		return near, nil
	}
	explain := func(err error) (dial.Scope, error) { return scopes[outcome], err }
	return dial.Attempt{Key: dial.Key{Carrier: fmt.Sprintf("%p", s), Address: address}, Open: open, Explain: explain}
}

// unconfirmed takes 10 ms to end.
type unconfirmed struct {
	*pipe.Conn
	err error
}

func (u unconfirmed) Hold(ctx context.Context, least time.Duration) error {
	if least == 0 {
		return nil
	}
	return u.Await(ctx, nil)
}

func (u unconfirmed) Await(context.Context, func() dial.Sent) error {
	time.Sleep(10 * time.Millisecond)
	return u.err
}

func (unconfirmed) Confirmed() bool { return true }

func newPath(leg Leg) *Path {
	return &Path{Runner: dial.NewRunner(nil), Limits: &Limits{Timeout: 15 * time.Second, MaxPending: 2}, Leg: leg}
}

// resolving returns a path to a name with an address for each outcome.
func resolving(outcomes string) (*Path, *script) {
	s := &script{outcomes: strings.Fields(outcomes)}
	resolve := func(context.Context, string) (found names.Resolved, _ error) {
		for i := range s.outcomes {
			found.Addrs = append(found.Addrs, netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)}))
		}
		return found, nil
	}
	return newPath(Leg{Carrier: ByAgent(s.attempt, func() {}), Resolve: resolve}), s
}

// visit sends a byte by p. It returns which address answered, or the failure and whether it came late.
func visit(t *testing.T, p *Path) (string, Info) {
	conn, err := p.Dial(t.Context(), toName)
	if err != nil {
		return fault.Blame(err, "", "").Summary(), Info{}
	}
	defer conn.Close()
	_ = conn.Conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn.Conn, "?") // the read reports a failure
	answer := make([]byte, 3)
	n, err := conn.Conn.Read(answer)
	if answer = answer[:n]; err != nil {
		return "late " + fault.Blame(err, "", "").Summary(), Info{}
	}
	if address := conn.Info().Address; address != "10.0.0."+string(answer)+":7" {
		t.Errorf("%s answered, but the address is given as %s", answer, address)
	}
	return string(answer), conn.Info()
}

// bubble lets attempts that have lost a race end.
func bubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		test(t)
	})
}

func TestAddressesAreTriedInTurn(t *testing.T) {
	for outcomes, want := range map[string]struct{ result, dialled string }{
		"ok ok":                        {"1", "1"},
		"refused hangs ok":             {"3", "123"},
		"refused refused":              {"target: refused", "12"},
		"hangs hangs":                  {"target: timeout", "12"},
		"no-agent ok":                  {"2", "12"},
		"no-agent no-agent":            {"konnectivity: no agent", "12"},
		"no-agent late-refused":        {"late konnectivity: no agent", "12"},
		"refused no-agent refused":     {"konnectivity: no agent", "123"},
		"no-server ok":                 {"konnectivity: unreachable", "1"},
		"refused no-server ok":         {"konnectivity: unreachable", "12"},
		"refused no-agent ok":          {"3", "123"},
		"frozen hangs hangs":           {"agent: timeout", "123"},
		"late-ok ok":                   {"1", "1"},
		"late-refused late-refused ok": {"3", "123"},
		"late-refused refused":         {"late target: refused", "12"},
		"refused hangs":                {"target: refused", "12"},
		"late-refused hangs":           {"late target: refused", "12"},
		"late-no-agent ok":             {"2", "12"},
		"late-no-agent late-refused":   {"late konnectivity: no agent", "12"},
		"late-no-server ok":            {"late konnectivity: unreachable", "1"},
		"read-no-agent ok":             {"late konnectivity: no agent", "1"},
		"read-refused ok":              {"late target: refused", "1"},
	} {
		bubble(t, func(t *testing.T) {
			p, s := resolving(outcomes)
			if got, _ := visit(t, p); got != want.result || s.dialled != want.dialled {
				t.Errorf("%s: got %s after dialling %s; want %v", outcomes, got, s.dialled, want)
			}
		})
	}
}

func TestASlowTunnelIsNotGivenEveryAddress(t *testing.T) {
	bubble(t, func(t *testing.T) {
		p, s := resolving("slow slow slow")
		for range 4 {
			visit(t, p)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.dialled != "123"+"1"+"1"+"1" {
			t.Errorf("it dialled %s", s.dialled)
		}
	})
}

func TestALongListIsBoundedByTimeAlone(t *testing.T) {
	for outcome, want := range map[string]string{"refused": "64", "late-refused": "64", "no-agent": "64", "hangs": "target: timeout"} {
		bubble(t, func(t *testing.T) {
			p, _ := resolving(strings.Repeat(outcome+" ", 63) + "ok")
			if got, _ := visit(t, p); got != want {
				t.Errorf("behind 63 times %s: got %s, want %s", outcome, got, want)
			}
		})
	}
}

func TestAnAddressThatFailsTheCheckIsNotDialled(t *testing.T) {
	for denied, want := range map[string]struct{ result, dialled string }{
		"10.0.0.1/32": {"3", "23"}, "10.0.0.2/31": {"1", "1"}, "10.0.0.0/8": {"kegress: denied", ""},
	} {
		bubble(t, func(t *testing.T) {
			p, s := resolving("ok refused ok")
			p.Leg.Check = func(address netip.AddrPort) error {
				if netip.MustParsePrefix(denied).Contains(address.Addr()) {
					return fault.New(fault.Kegress, fault.Denied, nil)
				}
				return nil
			}
			if got, _ := visit(t, p); got != want.result || s.dialled != want.dialled {
				t.Errorf("without %s: got %s after dialling %s; want %v", denied, got, s.dialled, want)
			}
		})
	}
}

func TestALateFailureIsRememberedForAMinute(t *testing.T) {
	for outcomes, want := range map[string]string{
		"late-refused late-ok": "2 by 12, 2 by 2, 2 by 12",
		"late-refused":         "late target: refused by 1, target: refused by 1, late target: refused by 1",
		"late-no-agent":        "late konnectivity: no agent by 1, late konnectivity: no agent by 1, late konnectivity: no agent by 1",
	} {
		bubble(t, func(t *testing.T) {
			p, s := resolving(outcomes)
			var got []string
			for _, pause := range []time.Duration{0, time.Minute - time.Second, time.Minute} {
				time.Sleep(pause)
				result, _ := visit(t, p)
				got, s.dialled = append(got, result+" by "+s.dialled), ""
			}
			if strings.Join(got, ", ") != want {
				t.Errorf("%s: got %q; want %s", outcomes, got, want)
			}
		})
	}
}

func TestFallback(t *testing.T) {
	for _, c := range []struct {
		first, second, want string
		taken               bool
	}{
		{"ok", "ok", "1", false},
		{"refused", "ok", "target: refused", false},
		{"hangs", "ok", "target: timeout", false},
		{"no-agent", "refused ok", "2", true},
		{"frozen hangs", "ok", "1", true},
		{"no-agent", "refused", "target: refused", true},
		{"late-no-agent", "refused ok", "2", true},
		{"late-refused late-no-agent", "ok", "1", true},
		{"late-no-agent", "hangs", "late target: timeout", true},
		{"read-no-agent", "ok", "late konnectivity: no agent", false},
	} {
		bubble(t, func(t *testing.T) {
			first, _ := resolving(c.first)
			second, s := resolving(c.second)
			var taken bool
			first.Fallback = &Fallback{
				Leg: second.Leg, Taken: func() { taken = true },
				When: func(_ context.Context, _ target.Target, failure *fault.Error) bool { return failure.TunnelDown() },
			}
			got, info := visit(t, first)
			if got != c.want || taken != c.taken || (s.dialled != "") != c.taken || len(got) == 1 && info.Fallback != c.taken {
				t.Errorf("%+v: got %s with %+v; the second path dialled %q", c, got, info, s.dialled)
			}
		})
	}
}

func TestAConnTellsThatItsDialIsPending(t *testing.T) {
	if reflect.TypeFor[*Conn]().Implements(reflect.TypeFor[net.Conn]()) {
		t.Error("a Conn can be given to package sock, which would miss the stream's own type")
	}
	bubble(t, func(t *testing.T) {
		p, _ := resolving("late-ok ok")
		conn, err := p.Dial(t.Context(), toName)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		before := conn.Info().State
		time.Sleep(time.Second)
		if after := conn.Info().State; before != dial.Dialling || after != dial.Connected {
			t.Errorf("its state was %d, and after the answer %d", before, after)
		}
	})
}

func TestPendingDialsAreBounded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		p, s := resolving("hangs")
		for range 2 { // a failed dial gives its place back
			results, began := make(chan error, 3), time.Now()
			for range 3 {
				go func() {
					_, err := p.Dial(t.Context(), toName)
					results <- err
				}()
			}
			for _, want := range []fault.Cause{fault.Overloaded, fault.Timeout, fault.Timeout} {
				if err := <-results; !errors.Is(err, want) {
					t.Errorf("got %v, want %s", err, want)
				}
			}
			if took := time.Since(began); took != p.Limits.Timeout {
				t.Errorf("they took %s", took)
			}
		}
		if s.dialled != "1111" {
			t.Errorf("dialled %s", s.dialled)
		}
	})
}
