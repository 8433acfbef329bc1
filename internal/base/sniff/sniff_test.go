package sniff

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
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

const (
	startTLS = "\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"
	bind     = "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00"
)

// helloWith is the shortest ClientHello, and then tail.
func helloWith(tail string) string {
	body := "\x03\x03" + strings.Repeat("r", 32) + "\x00\x00\x02\x13\x01\x01\x00" + tail
	return string(inRecords([]byte("....."+"\x01\x00\x00"+string([]byte{byte(len(body))})+body), 1000))
}

func repeatableSamples(t testing.TB) map[string]bool {
	genuine := hello(t, "h2")
	return map[string]bool{
		string(genuine):                       true,
		string(inRecords(genuine, 50)):        true,
		helloWith(""):                         true, // TLS 1.2 needs no extensions
		helloWith("\x00\x04\x00\x17\x00\x00"): true,
		helloWith("\x00\x04\x00\x2a\x00\x00"): false, // early data
		helloWith("\x00\x04\x00\x17\x00\x09"): false, // which might hide behind this
		startTLS:                              true,
		"\x30\x84\x00\x00\x00\x21\x02\x01\x01\x77\x84\x00\x00\x00\x18" + startTLS[7:]: true, // as Windows writes it
		strings.Replace(startTLS, "\x77", "\x60", 1):                                  false,
		"\x30\x1e\x02\x01\x01\x77\x19\x80\x171.3.6.1.4.1.4203.1.11.1":                 false, // a change of password
		"\x30\x1e\x02\x01\x01\x77\x19\x80\x171.3.6.1.4.1.1466.200371":                 false,
		bind:                     false,
		bind + startTLS:          false,
		"GET / HTTP/1.1\r\n\r\n": false,
	}
}

func TestOnlyAWholeHelloOrStartTLSIsRepeatable(t *testing.T) {
	for sample, want := range repeatableSamples(t) {
		if got := Repeatable([]byte(sample)); got != want {
			t.Errorf("%.60q: got %t", sample, got)
		}
	}
}

// Neither a part of a repeatable message is one, nor the message with anything behind it.
func FuzzRepeatable(f *testing.F) {
	for sample := range repeatableSamples(f) {
		f.Add([]byte(sample), []byte(bind))
		f.Add([]byte(sample), []byte("\x17\x03\x03\x00\x01x"))
	}
	f.Fuzz(func(t *testing.T, first, more []byte) {
		if !Repeatable(first) {
			return
		}
		if len(more) > 0 && Repeatable(slices.Concat(first, more)) {
			t.Errorf("%q is repeatable with %q behind it", first, more)
		}
		for n := range first {
			if Repeatable(first[:n]) {
				t.Fatalf("%d bytes of %q are repeatable", n, first)
			}
		}
	})
}
