package noproxy_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/noproxy"
)

func Example() {
	list, warnings := noproxy.Parse(".corp.example 10.0.0.0/8, 192.168.*")
	fmt.Println(list.Match("Git.Corp.Example.", 443))
	fmt.Println(warnings[0])
	// Output:
	// .corp.example true
	// entry "192.168.*" never matches: addresses match whole or by network; write "192.168.0.0/16"
}

type row struct {
	list, host, byGo, want, note string
	port                         uint16
	warns                        bool
}

// The table's want column is model-labelled; go_httpproxy is checked against the package.
func rows(t testing.TB) []row {
	data, err := os.ReadFile("testdata/cases.tsv")
	if err != nil {
		t.Fatal(err)
	}
	var out []row
	for _, line := range strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")[1:] {
		f := strings.Split(line, "\t")
		port, err := target.ParsePort(f[2])
		if err != nil {
			t.Fatal(err)
		}
		list := strings.NewReplacer(`\n`, "\n", `\t`, "\t").Replace(f[0])
		out = append(out, row{list: list, host: f[1], port: port, byGo: f[3], want: f[4], warns: f[5] == "yes", note: f[6]})
	}
	return out
}

func byGo(t *testing.T, list, host string, port uint16) string {
	cfg := httpproxy.Config{HTTPSProxy: "proxy.test:3128", NoProxy: list}
	u, err := cfg.ProxyFunc()(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))})
	if err != nil {
		t.Fatal(err)
	}
	if u == nil {
		return "bypass"
	}
	return "proxy"
}

func byUs(l *noproxy.List, host string, port uint16) string {
	if _, ok := l.Match(host, port); ok {
		return "bypass"
	}
	if _, err := target.New(host, port); err != nil {
		return "refuse"
	}
	return "proxy"
}

func TestTable(t *testing.T) {
	for _, r := range rows(t) {
		l, warnings := noproxy.Parse(r.list)
		if got := byUs(l, r.host, r.port); got != r.want || (len(warnings) > 0) != r.warns {
			t.Errorf("%s: got %s with warnings %v; want %s, warns %t", r.note, got, warnings, r.want, r.warns)
		}
		if got := byGo(t, r.list, r.host, r.port); got != r.byGo {
			t.Errorf("%s: httpproxy says %s, the table %s", r.note, got, r.byGo)
		}
	}
}

func TestAgreesWithHTTPProxy(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(s ...string) string { return s[rng.IntN(len(s))] }
	name := func() string {
		labels := make([]string, 1+rng.IntN(3))
		for i := range labels {
			labels[i] = pick("a", "b", "ab", "A", "grün")
		}
		return strings.Join(labels, ".")
	}
	v4 := func() string { return fmt.Sprintf("%s.0.%d.%d", pick("10", "11", "127"), rng.IntN(2), rng.IntN(4)) }
	v6 := func() string { return fmt.Sprintf("fd0%d::%d", rng.IntN(2), rng.IntN(4)) }
	port := func() string { return pick("", "", ":80", ":443") }
	entries := []func() string{
		func() string { return pick("", ".", "*.") + name() + port() },
		func() string { return v4() + port() },
		func() string { return v4() + "/" + strconv.Itoa(rng.IntN(33)) },
		func() string { return pick(v6(), "["+v6()+"]:443") },
		func() string { return v6() + "/" + strconv.Itoa(rng.IntN(129)) },
	}
	outcomes := map[string]int{}
	for range 20000 {
		parts := make([]string, rng.IntN(5))
		for i := range parts {
			parts[i] = entries[rng.IntN(len(entries))]()
		}
		list, host, p := strings.Join(parts, pick(",", " , ")), pick(name(), v4(), v6()), []uint16{80, 443}[rng.IntN(2)]
		l, warnings := noproxy.Parse(list)
		got, want := byUs(l, host, p), byGo(t, list, host, p)
		if got != want || len(warnings) > 0 {
			t.Fatalf("%q, %s port %d: got %s, warnings %v; httpproxy says %s", list, host, p, got, warnings, want)
		}
		outcomes[got]++
		respelled := respell(parts, pick)
		if l, warnings = noproxy.Parse(respelled); byUs(l, host, p) != want || len(warnings) > 0 {
			t.Fatalf("%q, %s port %d: warnings %v; httpproxy says %s of %q", respelled, host, p, warnings, want, list)
		}
	}
	if outcomes["bypass"] < 2000 || outcomes["proxy"] < 2000 {
		t.Errorf("the generator is lopsided: %v", outcomes)
	}
}

// respell writes the same entries in the ways that only this package reads.
func respell(entries []string, pick func(...string) string) string {
	var list string
	for _, entry := range entries {
		if _, network, err := net.ParseCIDR(entry); err == nil {
			last := slices.Clone(network.IP)
			for i := range last {
				last[i] |= ^network.Mask[i]
			}
			entry = pick(fmt.Sprint(network.IP, "/", net.IP(network.Mask)), fmt.Sprint(network.IP, "-", last), "http://"+network.String())
		}
		list += entry + pick("|", ";", " ")
	}
	return list
}

func TestWarningsGiveTheSpelling(t *testing.T) {
	for entry, want := range map[string]string{
		"*acme.test":                   `".acme.test"`,
		"..acme.test":                  `".acme.test"`,
		"10.*":                         `"10.0.0.0/8"`,
		"172.16.":                      `"172.16.0.0/16"`,
		"010.020.030.040":              `"10.20.30.40"`,
		"10.0.0.0/8:443":               `"10.0.0.0/8"`,
		"10.0.0.0/33":                  `"10.0.0.0/32"`,
		"fe80::7%eth0":                 `"fe80::7"`,
		"acme.test/api":                `"acme.test"`,
		"https://bob:secret@a..b.test": "empty label",
		"10.0.0.0/255.0.255.0":         "ones, then zeros",
		"10.0.0.0/0.0.0.255":           "ones, then zeros",
		"10.0.0.0/255.0.0.0:443":       `"10.0.0.0/255.0.0.0"`,
		"http://198.51.100.0:8080/24":  `"198.51.100.0/24"`,
		"http://198.51.100.0/24:8080":  `"198.51.100.0/24"`,
		"10.0.0.9-1":                   `"10.0.0.1-10.0.0.9"`,
		"10.0.0.1-256":                 `"192.168.1.1-254"`,
		"10.0.0.1-fd00::1":             "same family",
	} {
		_, warnings := noproxy.Parse(entry)
		if len(warnings) != 1 || !strings.Contains(warnings[0].Problem, want) || strings.Contains(warnings[0].String(), "secret") {
			t.Errorf("%s: %v; want a mention of %s", entry, warnings, want)
		}
	}
}

func TestNoPartOfAPasswordIsShown(t *testing.T) {
	for _, url := range []string{
		"http://bob:secret|secret@%s", "bob:secret|secret!|secret@%s", "bob:1|secret!@%s", "bob:secret@secret|secret@%s",
		"bob:secret://x@%s", "bob:secret|http://secret@%s", "http://secret|secret@%s",
		"http://bob:secret,secret!;secret@%s", "bob:1,secret!|secret! secret@%s",
	} {
		list := "one.test|" + fmt.Sprintf(url, "two.test") + "|three.test," + fmt.Sprintf(url, "a..b") + ",10.*"
		l, warnings := noproxy.Parse(list)
		if shown := fmt.Sprint(warnings); strings.Contains(shown, "secret") || !strings.Contains(shown, `"10.*"`) {
			t.Errorf("%s: %s", list, shown)
		}
		for _, host := range []string{"one.test", "two.test", "three.test"} {
			if entry, ok := l.Match(host, 443); !ok || strings.Contains(entry, "secret") {
				t.Errorf("%s: %s gave %q, %t", list, host, entry, ok)
			}
		}
	}
}

func TestAnAddressIsMoreSpecificThanARange(t *testing.T) {
	for _, list := range []string{"10.0.0.1,10.0.0.1-9", "10.0.0.1-9,10.0.0.1"} {
		l, _ := noproxy.Parse(list)
		if entry, _ := l.Match("10.0.0.1", 443); entry != "10.0.0.1" {
			t.Errorf("%s: got %q", list, entry)
		}
	}
}

// A range matches what lies between its ends, and nothing else.
func FuzzRange(f *testing.F) {
	for _, seed := range [][2]uint32{{0, 0}, {0, math.MaxUint32}, {1, math.MaxUint32 - 1}, {255, 256}, {0x0a000001, 0x0a0003fe}, {9, 3}} {
		f.Add(seed[0], seed[1], seed[0]/2+seed[1]/2, false)
		f.Add(seed[0], seed[1], seed[0]/2+seed[1]/2, true)
	}
	f.Fuzz(func(t *testing.T, first, last, probe uint32, v6 bool) {
		addr := func(n uint32) netip.Addr {
			var prefix []byte
			if v6 {
				prefix = bytes.Repeat([]byte{0xff}, 12)
			}
			a, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(prefix, n))
			return a
		}
		list := fmt.Sprint(addr(first), "-", addr(last))
		l, warnings := noproxy.ParsePatterns(list)
		if (len(warnings) > 0) != (first > last) {
			t.Fatalf("%s: warnings %v", list, warnings)
		}
		for _, n := range []uint32{first - 1, first, first + 1, probe, last - 1, last, last + 1} {
			if _, ok := l.MatchAddr(addr(n), 443); ok != (first <= n && n <= last) {
				t.Fatalf("%s, %s: got %t", list, addr(n), ok)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, r := range rows(f) {
		f.Add(r.list, r.host, r.port)
	}
	f.Fuzz(func(t *testing.T, list, host string, port uint16) {
		l, _ := noproxy.ParsePatterns(list)
		entry, ok := l.Match(host, port)
		if !ok {
			return
		}
		alone, warnings := noproxy.ParsePatterns(entry)
		if _, ok := alone.Match(host, port); !ok {
			t.Fatalf("%q is said to match %q, but alone it does not (%v)", entry, host, warnings)
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	for _, n := range []int{100, 10000} {
		var list strings.Builder
		for i := range n / 2 {
			fmt.Fprintf(&list, ".zone%d.example,10.%d.%d.0/24,", i, i/256, i%256)
		}
		l, _ := noproxy.Parse(list.String())
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				l.Match("login.idp.other.example", 443)
				l.Match("172.16.0.1", 443)
			}
		})
	}
}
