package target

import (
	"strings"
	"testing"
)

var accepted = map[string]string{
	"IdP.Corp.Test.:443":     "idp.corp.test:443",
	"grün.test:80":           "xn--grn-ioa.test:80",
	"_ldap._tcp.corp:0389":   "_ldap._tcp.corp:389",
	"r3--sn.grün_x.test:1":   "r3--sn.xn--grn_x-lva.test:1",
	"[::ffff:10.1.2.3]:443":  "10.1.2.3:443",
	"[2001:DB8:0::7]:636":    "[2001:db8::7]:636",
	"１２７.０.０.１:80":           "127.0.0.1:80",
	"1.example:65535":        "1.example:65535",
	"0xcafe.example.beef:80": "0xcafe.example.beef:80",
}

var refused = map[string]string{
	"idp.test":                        "port is missing",
	"2001:db8::7:443":                 "port is missing",
	"idp.test:0":                      "1 to 65535",
	"idp.test:65536":                  "1 to 65535",
	"idp.test:+80":                    "1 to 65535",
	":80":                             "empty",
	"a..b:80":                         "empty label",
	"a.b..:80":                        "empty label",
	"[fe80::1%eth0]:80":               "zone",
	"[idp.test]:80":                   "IPv6 addresses only",
	"[10.0.0.1]:80":                   "IPv6 addresses only",
	"010.0.0.1:80":                    "four decimal",
	"0x7f000001:80":                   "four decimal",
	"127.1:80":                        "four decimal",
	"2130706433:80":                   "four decimal",
	"a\r\nX.test:80":                  `'\r'`,
	"a b:80":                          "' '",
	"secret@idp.test:80":              "'@'",
	"a／b.test:80":                     "'/'",
	"\xff.test:80":                    "UTF-8",
	strings.Repeat("a", 64) + ":80":   "label longer",
	strings.Repeat("a.", 127) + "a:1": "longer than 253",
}

func TestParse(t *testing.T) {
	for in, want := range accepted {
		if got, err := Parse(in); err != nil || got.String() != want {
			t.Errorf("Parse(%q) = %v, %v; want %s", in, got, err, want)
		}
	}
	for in, want := range refused {
		_, err := Parse(in)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%q) error = %v; want one about %s", in, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for in := range accepted {
		f.Add(in)
	}
	for in := range refused {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		got, err := Parse(in)
		if err != nil {
			return
		}
		if rest := strings.Trim(got.String(), "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]"); rest != "" {
			t.Fatalf("%q would put %q into a request line", in, rest)
		}
		if again, err := Parse(got.String()); err != nil || again != got {
			t.Fatalf("%q gave %v, which gives %v, %v", in, got, again, err)
		}
	})
}
