package resolver

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type servers = map[string][]dialFunc

// withDNS runs f on a fake clock. The servers are asked in the order of their names.
func withDNS(t *testing.T, s servers, f func(*testing.T, *DNS, *network)) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{servers: maps.Clone(s)}
		d := &DNS{Dialer: n, Servers: Servers(slices.Sorted(maps.Keys(s))...), Search: []string{"old.test", "corp.test"}}
		f(t, d, n)
		d.CloseIdleConnections()
	})
}

// wantLookup requires an outcome such as "[10.0.0.1] for 1m0s, after 0s".
func wantLookup(t *testing.T, d *DNS, name, want string) {
	t.Helper()
	start := time.Now()
	answer, err := d.Lookup(t.Context(), name)
	got := fmt.Sprint(answer.Addrs, " for ", answer.TTL)
	if err != nil {
		got = err.Error()
	}
	if got += fmt.Sprint(", after ", time.Since(start)); got != want {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

const address = "60 A 10.0.0.1"

func TestLookupSearches(t *testing.T) {
	for name, c := range map[string]struct {
		zone zone
		want string
	}{
		"first wins":     {zone{"dc1.old.test.": address, "dc1.corp.test.": "60 A 10.0.0.2"}, "[10.0.0.1] for 1m0s, after 0s"},
		"past a denial":  {zone{"dc1.corp.test.": address}, "[10.0.0.1] for 1m0s, after 0s"},
		"past SERVFAIL":  {zone{"dc1.old.test.": "SERVFAIL", "dc1.corp.test.": address}, "[10.0.0.1] for 5s, after 0s"},
		"past REFUSED":   {zone{"*": "REFUSED", "dc1.": address}, "[10.0.0.1] for 5s, after 0s"},
		"past a loop":    {zone{"dc1.old.test.": "60 CNAME dc1.old.test.", "dc1.corp.test.": address}, "[10.0.0.1] for 5s, after 0s"},
		"TTL 0 stays 0":  {zone{"dc1.old.test.": "SERVFAIL", "dc1.corp.test.": "0 A 10.0.0.1"}, "[10.0.0.1] for 0s, after 0s"},
		"all denied":     {zone{}, "[] for 30s, after 0s"},
		"first failed":   {zone{"dc1.old.test.": "SERVFAIL"}, "DNS server a: it answered SERVFAIL, after 0s"},
		"last failed":    {zone{"dc1.": "REFUSED"}, "DNS server a: it answered REFUSED, after 0s"},
		"two failed":     {zone{"dc1.old.test.": "SERVFAIL", "dc1.": "REFUSED"}, "DNS server a: it answered SERVFAIL, after 0s"},
		"not if silent":  {zone{"dc1.old.test.": "silence", "dc1.corp.test.": address}, "DNS server a: no answer: context deadline exceeded, after 9s"},
		"IPv6 only":      {zone{"dc1.old.test.": "60 AAAA fd00::1"}, "[fd00::1] for 1m0s, after 0s"},
		"alias followed": {zone{"dc1.old.test.": "7 CNAME b.test.", "b.test.": address}, "[10.0.0.1] for 7s, after 0s"},
	} {
		for _, preferIPv4 := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", PreferIPv4 ", preferIPv4), func(t *testing.T) {
				withDNS(t, servers{"a": {serves(c.zone)}}, func(t *testing.T, d *DNS, _ *network) {
					d.PreferIPv4 = preferIPv4
					wantLookup(t, d, "dc1", c.want)
				})
			})
		}
	}
}

func TestLookupTriesServers(t *testing.T) {
	var (
		good     = serves(zone{"*": address})
		silent   = serves(zone{"*": "silence"})
		failing  = serves(zone{"*": "SERVFAIL"})
		oldFails = serves(zone{"dc1.old.test.": "SERVFAIL", "dc1.corp.test.": address})
		drops    = hangsUpAfter(0, nil)
		refuses  = dialFails(0, errRefused)
		down     = dialFails(0, errNoAgent)
	)
	for name, c := range map[string]struct {
		servers     servers
		dials, want string
	}{
		"lone, dial fails":       {servers{"a": {refuses, good}}, "a", "DNS server a: refused, after 0s"},
		"lone, dropped":          {servers{"a": {drops, good}}, "a a", "[10.0.0.1] for 1m0s, after 0s"},
		"lone, silent":           {servers{"a": {silent, good}}, "a a", "[10.0.0.1] for 1m0s, after 1s"},
		"lone, slow dial":        {servers{"a": {dialFails(5*time.Second, errRefused), good}}, "a a", "[10.0.0.1] for 1m0s, after 1s"},
		"lone, SERVFAIL":         {servers{"a": {failing, good}}, "a", "DNS server a: it answered SERVFAIL, after 0s"},
		"lone, silent, failing":  {servers{"a": {silent, oldFails}}, "a a", "[10.0.0.1] for 5s, after 1s"},
		"lone, AAAA silent":      {servers{"a": {serves(zone{"*": address, "dc1.old.test. AAAA": "silence"})}}, "a", "[10.0.0.1] for 5s, after 250ms"},
		"lone, AAAA fails":       {servers{"a": {serves(zone{"*": address, "dc1.old.test. AAAA": "SERVFAIL"})}}, "a", "[10.0.0.1] for 5s, after 0s"},
		"lone, one query each":   {servers{"a": {hangsUpAfter(1, zone{"*": address})}}, "a a", "[10.0.0.1] for 1m0s, after 0s"},
		"lone, answers and ends": {servers{"a": {endsUnseen(good), refuses}}, "a", "[10.0.0.1] for 1m0s, after 0s"},

		"first refuses":         {servers{"a": {refuses}, "b": {good}}, "a b", "[10.0.0.1] for 1m0s, after 0s"},
		"first silent":          {servers{"a": {silent}, "b": {good}}, "a b", "[10.0.0.1] for 1m0s, after 1s"},
		"first SERVFAIL":        {servers{"a": {failing}, "b": {good}}, "a b", "[10.0.0.1] for 1m0s, after 0s"},
		"all refuse":            {servers{"a": {refuses}, "b": {refuses}}, "a b", "DNS server a: refused, after 0s"},
		"one refuses, SERVFAIL": {servers{"a": {refuses}, "b": {oldFails}}, "a b a", "[10.0.0.1] for 5s, after 0s"},
		"SERVFAIL, one silent":  {servers{"a": {oldFails}, "b": {silent}}, "a b", "[10.0.0.1] for 5s, after 3s"},

		"tunnel down at the dial":  {servers{"a": {down}, "b": {good}}, "a", "DNS server a: tunnel: no agent, after 0s"},
		"tunnel down at the write": {servers{"a": {failsLate(nil, errNoAgent)}, "b": {good}}, "a", "DNS server a: tunnel: no agent, after 0s"},
		"tunnel down at the read":  {servers{"a": {failsLate(errNoAgent, nil), good}}, "a", "DNS server a: reading the reply: tunnel: no agent, after 0s"},
		"tunnel down, one silent":  {servers{"a": {silent}, "b": {down}, "c": {good}}, "a b", "DNS server b: tunnel: no agent, after 1s"},
		"tunnel down, one failing": {servers{"a": {oldFails}, "b": {down}}, "a b", "DNS server b: tunnel: no agent, after 0s"},
		"tunnel up, late refusal":  {servers{"a": {failsLate(errRefused, nil)}, "b": {good}}, "a b", "[10.0.0.1] for 1m0s, after 0s"},
	} {
		t.Run(name, func(t *testing.T) {
			withDNS(t, c.servers, func(t *testing.T, d *DNS, n *network) {
				wantLookup(t, d, "dc1", c.want)
				if synctest.Wait(); n.dialled() != c.dials {
					t.Errorf("dialled %q, want %q", n.dialled(), c.dials)
				}
			})
		})
	}
}

func TestLookupKeepsTheDialersError(t *testing.T) {
	for _, want := range []error{errRefused, errNoAgent} {
		withDNS(t, servers{"a": {dialFails(0, want)}}, func(t *testing.T, d *DNS, _ *network) {
			if _, err := d.Lookup(t.Context(), "dc1"); !errors.Is(err, want) {
				t.Errorf("got %v, want it to wrap %v", err, want)
			}
		})
	}
}

func TestLookupKeepsAConnectionToTheServerThatAnswered(t *testing.T) {
	withDNS(t, servers{"a": {dialFails(0, errRefused)}, "b": {serves(zone{"*": address})}}, func(t *testing.T, d *DNS, n *network) {
		for _, step := range []struct {
			pause time.Duration
			dials string
		}{{0, "a b"}, {idleTimeout / 2, "a b"}, {2 * idleTimeout, "a b b"}} {
			time.Sleep(step.pause)
			if wantLookup(t, d, "dc1", "[10.0.0.1] for 1m0s, after 0s"); n.dialled() != step.dials {
				t.Errorf("after %s: dialled %q, want %q", step.pause, n.dialled(), step.dials)
			}
		}
	})
}

func TestLookupLeavesAKeptConnectionThatHasFrozen(t *testing.T) {
	freezes, sound := serves(zone{"*": address, "late.test.": "silence"}), serves(zone{"*": address})
	withDNS(t, servers{"a": {freezes, sound}}, func(t *testing.T, d *DNS, n *network) {
		wantLookup(t, d, "dc1", "[10.0.0.1] for 1m0s, after 0s")
		wantLookup(t, d, "late.test", "[10.0.0.1] for 1m0s, after 400ms")
		synctest.Wait()
		if wantLookup(t, d, "late.test", "[10.0.0.1] for 1m0s, after 0s"); n.dialled() != "a a" {
			t.Errorf("dialled %q", n.dialled())
		}
	})
}

func TestASlowLinkGetsNoMoreConnections(t *testing.T) {
	const slow = 1200 * time.Millisecond
	withDNS(t, servers{"a": {answersAfter(slow, serves(zone{"*": address}))}}, func(t *testing.T, d *DNS, n *network) {
		d.PreferIPv4 = true
		for range 2 {
			wantLookup(t, d, "dc1", "[10.0.0.1] for 1m0s, after 1.2s")
		}
		before := n.dialled()
		for range 10 {
			wantLookup(t, d, "dc1", "[10.0.0.1] for 1m0s, after 1.2s")
		}
		if n.dialled() != before {
			t.Errorf("dialled %q, and then %q", before, n.dialled())
		}
		time.Sleep(time.Minute)
	})
}
