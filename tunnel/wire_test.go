package tunnel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
)

func TestParseProxyURL(t *testing.T) {
	with := func(user, password string) string { return ProxyURL{}.WithCredentials(user, password).Authorization() }
	for in, want := range map[string][2]string{
		"proxy.test":                         {"http://proxy.test:80", ""},
		" Proxy.Test:3128\n":                 {"http://proxy.test:3128", ""},
		"HTTPS://proxy.test/":                {"https://proxy.test:443", ""},
		"http://[fd00::1]:8080":              {"http://[fd00::1]:8080", ""},
		"bob:secret@proxy.test:1":            {"http://xxxxx@proxy.test:1", with("bob", "secret")},
		"http://corp%5Cbob:secret%40%25@p:1": {"http://xxxxx@p:1", with(`corp\bob`, "secret@%")},
		"http://bob@corp:secret/#?@: ü+@p:1": {"http://xxxxx@p:1", with("bob@corp", "secret/#?@: ü+")},
		"bob:secret://x@p:1":                 {"http://xxxxx@p:1", with("bob", "secret://x")},
	} {
		u, err := ParseProxyURL(in)
		if err != nil || u.String() != want[0] || u.Authorization() != want[1] {
			t.Errorf("%q: got %v, %q, %v; want %q", in, u, u.Authorization(), err, want)
		}
		if printed := fmt.Sprintf("%v %+v %#v", u, &u, u); strings.Contains(printed, "Basic") {
			t.Errorf("printing shows credentials: %s", printed)
		}
	}
	for in, want := range map[string]string{
		"socks5://bob:secret@p:1080": "http or https",
		"http:/bob:secret@p":         `"://"`,
		"http://bob:secret%@p":       "%25",
		"http://bob:secret":          "port must be",
		"http://bob:secret@":         "host is empty",
		"http://p/secret.pac":        "no path",
		"http://a%3Ab:secret@p":      `":" in the user`,
	} {
		_, err := ParseProxyURL(in)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "write http://") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v; want a redacted error about %s", in, err, want)
		}
	}
}

func TestDialFailure(t *testing.T) {
	for text, want := range map[string]error{
		"No agent available": ErrNoAgent,
		"currently no tunnels available: No agent available":            ErrNoAgent,
		"backend connection closed while dialing":                       ErrNoAgent,
		"timed out waiting for backend dial":                            ErrAgentSilent,
		"dial tcp 10.0.0.1:1: socket: too many open files":              ErrAgentBusy,
		"dial tcp: lookup timeout.test on 10.0.0.2:53: no such host":    ErrNoSuchHost,
		"dial tcp 10.0.0.1:1: i/o timeout":                              ErrTimeout,
		"dial tcp 10.0.0.1:1: connect: connection refused":              ErrRefused,
		"dial tcp: lookup a.test on 10.0.0.2:53: connection refused":    ErrNoRoute,
		"dial tcp [fd00::1]:1: connect: network is unreachable\r\nX: y": ErrNoRoute,
	} {
		if got := dialFailure(text); !errors.Is(got, want) || strings.ContainsAny(got.Error(), "\r\n") {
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
			var r reply
			if err := r.read(in); err != nil || r.seen > maxReplyHead {
				return 0, "", r.seen <= maxReplyHead
			}
			behind, _ := io.ReadAll(in)
			return r.status, string(r.rest) + string(behind), bytes.HasSuffix(wire, []byte(string(r.head)+string(r.rest)+string(behind)))
		}
		status, rest, sound := read(bytes.NewReader(wire))
		status2, rest2, sound2 := read(iotest.OneByteReader(bytes.NewReader(wire)))
		if status != status2 || rest != rest2 || !sound || !sound2 || status != 0 && (status < 101 || status > 999) {
			t.Fatalf("%q: whole gives %d %q, bytewise %d %q", wire, status, rest, status2, rest2)
		}
	})
}

// Each byte of script is a packet. Only DIAL_RSP DATA* CLOSE_RSP, all for this
// stream and without errors, may end in EOF, and it must deliver all its data.
func FuzzPacketOrder(f *testing.F) {
	packets := []*client.Packet{
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 5, ConnectID: 9}}},
		dataPacket(9, []byte("x")),
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: 9}}},
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 6, ConnectID: 9}}},
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 5}}},
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 5, Error: "EOF"}}},
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: 9, Error: "EOF"}}},
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: 8}}},
		{Type: client.PacketType_DATA, Payload: &client.Packet_Data{Data: &client.Data{ConnectID: 9, Error: "EOF"}}},
		dataPacket(8, []byte("y")), closePacket(9), dialPacket("a:1", 5),
		{Type: client.PacketType_DATA}, {Type: client.PacketType_CLOSE_RSP}, {Type: client.PacketType_DIAL_RSP}, {Type: client.PacketType_DIAL_CLS}, {Type: 99},
	}
	for i := range packets {
		f.Add([]byte{0, 1, byte(i), 1, 2})
		f.Add([]byte{byte(i), 1, 2})
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		order := packetOrder{random: 5}
		for at, b := range script {
			kind := int(b) % len(packets)
			data, err := order.next(packets[kind])
			inOrder := at == 0 && kind == 0 || at > 0 && kind == 1
			if (err == nil) != inOrder || errors.Is(err, io.EOF) != (at > 0 && kind == 2) || (string(data) == "x") != (inOrder && at > 0) {
				t.Fatalf("packet %d of %v gave %q, %v", at, script, data, err)
			}
			if err != nil {
				return
			}
		}
	})
}
