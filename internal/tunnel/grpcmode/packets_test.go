package grpcmode

import (
	"errors"
	"io"
	"math"
	"testing"

	"google.golang.org/grpc/encoding"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

	"github.com/kegress/kegress/internal/base/packets"
)

// One byte more, and each packet of an upload takes a buffer of 1 MB.
func TestLargestPacketFitsGRPCsSmallBuffer(t *testing.T) {
	wire, err := encoding.GetCodecV2("proto").Marshal(packets.Data(math.MaxInt64, make([]byte, packets.MaxData)))
	if err != nil {
		t.Fatal(err)
	}
	defer wire.Free()
	if size := cap(wire[0].ReadOnlyData()); len(wire) != 1 || size > 32<<10 {
		t.Errorf("it took %d buffers, the first of %d bytes", len(wire), size)
	}
}

// Each byte of script is a packet. Only DIAL_RSP DATA* CLOSE_RSP, all for this
// stream and without errors, may end in EOF, and it must deliver all its data.
func FuzzPacketOrder(f *testing.F) {
	packets := []*client.Packet{
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 5, ConnectID: 9}}},
		packets.Data(9, []byte("x")),
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: 9}}},
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 6, ConnectID: 9}}},
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 5}}},
		{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{DialResponse: &client.DialResponse{Random: 5, Error: "EOF"}}},
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: 9, Error: "EOF"}}},
		{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: 8}}},
		{Type: client.PacketType_DATA, Payload: &client.Packet_Data{Data: &client.Data{ConnectID: 9, Error: "EOF"}}},
		packets.Data(8, []byte("y")), packets.CloseRequest(9), packets.DialRequest("a:1", 5),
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
