package packets

import (
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	protobuf "google.golang.org/protobuf/proto"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
)

// Incoming receives a packet. The bytes of the open stream ID go to Data, and any other packet to Other.
type Incoming struct {
	ID    int64
	Data  io.Writer
	Other *client.Packet
}

// Codec spares a download's packets the copy and the garbage of being
// decoded, which would cost a quarter of its speed.
type Codec struct{ encoding.CodecV2 }

// NewCodec returns one for grpc.ForceCodecV2.
func NewCodec() Codec { return Codec{encoding.GetCodecV2(proto.Name)} }

// Marshal implements encoding.CodecV2. It also takes what [Encode] returns.
func (c Codec) Marshal(message any) (mem.BufferSlice, error) {
	switch m := message.(type) {
	case mem.BufferSlice:
		return m, nil
	case *client.Packet:
		return Encode(m)
	}
	return c.CodecV2.Marshal(message)
}

// Encode copies a packet's data, so that it may be sent later.
func Encode(packet *client.Packet) (mem.BufferSlice, error) {
	buf := Buffers.Get(protobuf.Size(packet))
	_, err := protobuf.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buf)[:0], packet)
	return mem.BufferSlice{mem.NewBuffer(buf, Buffers)}, err
}

// Unmarshal implements encoding.CodecV2.
func (c Codec) Unmarshal(data mem.BufferSlice, message any) error {
	in, ok := message.(*Incoming)
	if !ok {
		return c.CodecV2.Unmarshal(data, message)
	}
	whole := data.MaterializeToBuffer(Buffers)
	defer whole.Free()
	in.Other = nil
	if bytes, ok := plainData(whole.ReadOnlyData(), in.ID); ok && in.Data != nil {
		_, _ = in.Data.Write(bytes) // a closed stream is read on, since a full one freezes the agent
		return nil
	}
	in.Other = new(client.Packet)
	return c.CodecV2.Unmarshal(data, in.Other)
}

// plainData finds the bytes in what the server makes of Data(id, bytes). It knows no other spelling.
func plainData(b []byte, id int64) ([]byte, bool) {
	const packetType, packetData, dataID, dataBytes = 1, 4, 1, 3 // field numbers
	b = lastBytes(afterVarint(b, packetType, uint64(client.PacketType_DATA)), packetData)
	b = lastBytes(afterVarint(b, dataID, uint64(id)), dataBytes) //nolint:gosec // protobuf's int64 is this cast
	return b, len(b) > 0
}

// afterVarint returns what follows a first field with that value, or nil.
func afterVarint(b []byte, field protowire.Number, want uint64) []byte {
	b = afterTag(b, field, protowire.VarintType)
	if got, n := protowire.ConsumeVarint(b); n > 0 && got == want {
		return b[n:]
	}
	return nil
}

// lastBytes returns the value of a field that is all of b, or nil.
func lastBytes(b []byte, field protowire.Number) []byte {
	b = afterTag(b, field, protowire.BytesType)
	if value, n := protowire.ConsumeBytes(b); n == len(b) {
		return value
	}
	return nil
}

func afterTag(b []byte, field protowire.Number, kind protowire.Type) []byte {
	if gotField, gotKind, n := protowire.ConsumeTag(b); n > 0 && gotField == field && gotKind == kind {
		return b[n:]
	}
	return nil
}

// Buffers is a pool for grpc that does not clear what it hands out. All of that is written before it is read.
var Buffers mem.BufferPool = new(buffers)

type buffers struct{ pools [len(sizes)]sync.Pool }

var sizes = [...]int{2<<10 + 256, 4<<10 + 64, 8 << 10, 16 << 10, 32<<10 + 64}

func (b *buffers) Get(size int) *[]byte {
	class, _ := slices.BinarySearch(sizes[:], size)
	if class == len(sizes) || mem.IsBelowBufferPoolingThreshold(size) {
		return new(make([]byte, size))
	}
	buf, ok := b.pools[class].Get().(*[]byte)
	if !ok {
		buf = new(make([]byte, sizes[class]))
	}
	*buf = (*buf)[:size]
	return buf
}

func (b *buffers) Put(buf *[]byte) {
	if class, ours := slices.BinarySearch(sizes[:], cap(*buf)); ours {
		b.pools[class].Put(buf)
	}
}
