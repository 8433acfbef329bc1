package packets

import (
	"bytes"
	"math"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
)

func encoded(t testing.TB, p *client.Packet) []byte {
	wire, err := proto.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func TestDataIsNotDecoded(t *testing.T) {
	for _, id := range []int64{1, 300, math.MaxInt64} {
		for _, size := range []int{1, 4096, 40000} {
			want := bytes.Repeat([]byte{byte(id)}, size)
			var got bytes.Buffer
			wire, in := encoded(t, Data(id, want)), Incoming{ID: id, Data: &got}
			err := NewCodec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(wire[:3]), mem.SliceBuffer(wire[3:])}, &in)
			if err != nil || in.Other != nil || !bytes.Equal(got.Bytes(), want) {
				t.Errorf("%d bytes for stream %d: got %d, %v, %v", size, id, got.Len(), in.Other.GetType(), err)
			}

		}
	}
}

// Whatever the short cut takes, protobuf reads as the same bytes for the same stream.
func FuzzPlainData(f *testing.F) {
	failed := Data(7, []byte("x"))
	failed.GetData().Error = "no"
	for _, p := range []*client.Packet{Data(7, []byte("x")), Data(8, []byte("x")), Data(7, nil), failed, CloseRequest(7)} {
		f.Add(encoded(f, p))
		f.Add(append(encoded(f, p), encoded(f, CloseRequest(7))...))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, ok := plainData(wire, 7)
		if !ok {
			return
		}
		var packet client.Packet
		if err := proto.Unmarshal(wire, &packet); err != nil || !proto.Equal(&packet, Data(7, got)) {
			t.Errorf("took %q from %v, %v", got, &packet, err)
		}
	})
}
