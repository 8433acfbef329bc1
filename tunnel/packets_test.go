package tunnel

import (
	"math"
	"testing"

	"google.golang.org/grpc/encoding"
)

// One byte more, and each packet of an upload takes a buffer of 1 MB.
func TestLargestPacketFitsGRPCsSmallBuffer(t *testing.T) {
	wire, err := encoding.GetCodecV2("proto").Marshal(dataPacket(math.MaxInt64, make([]byte, maxPacket)))
	if err != nil {
		t.Fatal(err)
	}
	defer wire.Free()
	if size := cap(wire[0].ReadOnlyData()); len(wire) != 1 || size > 32<<10 {
		t.Errorf("it took %d buffers, the first of %d bytes", len(wire), size)
	}
}
