package route

import (
	"net/netip"
	"strings"
	"testing"
)

func TestNetworksMatchEachSpelling(t *testing.T) {
	for network, addrs := range map[string]struct{ in, out string }{
		"192.0.2.0/24":         {"192.0.2.1 ::ffff:192.0.2.1 64:ff9b::192.0.2.1 ::192.0.2.1 2002:c000:201::1", "2002:c000:301::1 192.0.3.1 2001:db8::192.0.2.1 0.0.0.0 ::"},
		"::ffff:192.0.2.0/120": {"192.0.2.1 ::ffff:192.0.2.1", "192.0.3.1"},
		"192.0.2.77/24":        {"192.0.2.1", "192.0.3.77"},
		"127.0.0.0/8":          {"0.0.0.0 :: ::ffff:0.0.0.0", "::1"},
		"0.0.0.0/8":            {"0.0.0.0 ::", "::1 127.0.0.1"},
		"::1/128":              {":: ::1", "0.0.0.0"},
		"fe80::/10":            {"fe80::1%eth0", "2001:db8::1"},
		"::/0":                 {"2001:db8::1", "192.0.2.1"},
	} {
		networks, err := NewNetworks("", []netip.Prefix{netip.MustParsePrefix(network)})
		if err != nil {
			t.Fatal(err)
		}
		for want, list := range map[bool]string{true: addrs.in, false: addrs.out} {
			for addr := range strings.FieldsSeq(list) {
				if _, got := networks.Match(netip.MustParseAddr(addr)); got != want {
					t.Errorf("%s in %s: %v", addr, network, got)
				}
			}
		}
		if _, got := networks.Match(netip.Addr{}); got {
			t.Errorf("%s holds a target that has only a name", network)
		}
	}
	if _, err := NewNetworks("", make([]netip.Prefix, 1)); err == nil {
		t.Error("the zero network was taken")
	}
}
