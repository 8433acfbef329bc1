package sniff

import (
	"crypto/tls"
	"net"
	"slices"
	"testing"
)

func hello(t testing.TB, alpn ...string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: "a.test", NextProtos: alpn}).Handshake() }()
	b := make([]byte, 8192)
	n, err := far.Read(b)
	if err != nil {
		t.Fatal(err)
	}
	return b[:n]
}

func inRecords(hello []byte, size int) (out []byte) {
	for part := range slices.Chunk(hello[5:], size) {
		out = append(append(out, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return out
}

func samples(t testing.TB) map[string]Protocol {
	return map[string]Protocol{
		"\x30\x0c\x02\x01\x01\x60\x07":                     LDAP,
		"\x30\x81\x90\x02\x01\x01\x63":                     LDAP,
		"\x30\x82\x01\x00\x02\x02\x01\x00\x77":             LDAP,
		"\x30\x84\x00\x00\x00\x2d\x02\x01\x01\x63\x84":     LDAP,
		"\x30\x26\x02\x01\x01\x04\x06public":               Unknown, // SNMP
		"GET /a HTTP/1.1\r\n":                              HTTP,
		"PROPFIND / HTTP/1.0\n":                            HTTP,
		"PRI * HTTP/2.0\r\n":                               Unknown,
		"SSH-2.0-OpenSSH_9.2 Debian\r\n":                   Unknown,
		"\x00\x00\x00\x08":                                 Unknown,
		"GET /a HT":                                        NeedMore,
		string(hello(t)):                                   TLS,
		string(hello(t, "imap")):                           TLS,
		string(hello(t, "h2")):                             HTTPS,
		string(inRecords(hello(t, "x", "http/1.1"), 3)):    HTTPS,
		string(inRecords(hello(t, "http/1.1"), 700)[:900]): NeedMore,
	}
}

func TestClassify(t *testing.T) {
	for in, want := range samples(t) {
		if got := Classify([]byte(in)); got != want {
			t.Errorf("%.40q: got %d, want %d", in, got, want)
		}
	}
}

// A verdict must not depend on how the bytes were cut.
func FuzzClassify(f *testing.F) {
	for in := range samples(f) {
		f.Add([]byte(in), uint16(len(in)/2))
	}
	f.Fuzz(func(t *testing.T, b []byte, cut uint16) {
		early, whole := Classify(b[:min(int(cut), len(b))]), Classify(b)
		if early != NeedMore && early != whole {
			t.Fatalf("%q: %d after %d bytes, %d in the end", b, early, cut, whole)
		}
	})
}
