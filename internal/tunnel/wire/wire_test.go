package wire

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestDialFailure(t *testing.T) {
	for text, want := range map[string]error{
		"No agent available": ErrNoAgent,
		"currently no tunnels available: No agent available": ErrNoAgent,
		"backend connection closed while dialing":            ErrNoAgent,
		"context canceled": ErrNoAgent,
		"EOF":              ErrNoAgent,
		"rpc error: code = Unavailable desc = transport is closing":     ErrNoAgent,
		"timed out waiting for backend dial":                            ErrAgentSilent,
		"dial tcp 10.0.0.1:1: socket: too many open files":              ErrAgentBusy,
		"dial tcp: lookup timeout.test on 10.0.0.2:53: no such host":    ErrNoSuchHost,
		"dial tcp 10.0.0.1:1: i/o timeout":                              ErrTimeout,
		"dial tcp 10.0.0.1:1: connect: connection refused":              ErrRefused,
		"dial tcp: lookup a.test on 10.0.0.2:53: connection refused":    ErrNoRoute,
		"dial tcp [fd00::1]:1: connect: network is unreachable\r\nX: y": ErrNoRoute,
	} {
		if got := DialFailure(text); !errors.Is(got, want) || strings.ContainsAny(got.Error(), "\r\n") {
			t.Errorf("%q: got %q, want %v", text, got, want)
		}
	}
}

// However a reply is cut into reads, it means the same, and no byte behind it is lost.
func FuzzConnectReply(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 Connection Established\r\n\r\n220 hello\r\n",
		"HTTP/1.0 200\n\n",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 X\r\nContent-Length: 9\r\n\r\nrest",
		"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 18\r\n\r\nNo agent available",
		"HTTP/2 200\r\n\r\n", "HTTP/1.1 -20 x\r\n\r\n", "\x00\x00\x06\x04",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		read := func(in io.Reader) (int, string, bool) {
			var r Reply
			if err := r.read(in); err != nil || r.seen > maxReplyHead {
				return 0, "", r.seen <= maxReplyHead
			}
			behind, _ := io.ReadAll(in)
			return r.Status, string(r.Rest) + string(behind), bytes.HasSuffix(wire, []byte(string(r.Head)+string(r.Rest)+string(behind)))
		}
		status, rest, sound := read(bytes.NewReader(wire))
		status2, rest2, sound2 := read(iotest.OneByteReader(bytes.NewReader(wire)))
		if status != status2 || rest != rest2 || !sound || !sound2 || status != 0 && (status < 101 || status > 999) {
			t.Fatalf("%q: whole gives %d %q, bytewise %d %q", wire, status, rest, status2, rest2)
		}
	})
}
