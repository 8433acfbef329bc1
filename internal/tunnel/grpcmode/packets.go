package grpcmode

import (
	"errors"
	"fmt"
	"io"

	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

	"github.com/kegress/kegress/internal/tunnel/wire"
)

// packetOrder checks the packets of one gRPC stream, which must be
//
//	DIAL_RSP DATA* CLOSE_RSP
type packetOrder struct {
	random int64 // names the dial
	id     int64 // names the connection; 0 until DIAL_RSP
}

// next returns a packet's payload. The error is io.EOF for an orderly close;
// after any error the stream is over.
func (o *packetOrder) next(p *client.Packet) ([]byte, error) {
	if o.id == 0 {
		return nil, o.dialled(p)
	}
	data, closed := p.GetData(), p.GetCloseResponse()
	switch {
	case p.GetType() == client.PacketType_DATA && data.GetConnectID() == o.id:
		if data.GetError() != "" {
			return nil, brokenBy(data.GetError())
		}
		return data.GetData(), nil
	case p.GetType() == client.PacketType_CLOSE_RSP && closed.GetConnectID() == o.id:
		// The agent says this of data that crossed its own, orderly close.
		if text := closed.GetError(); text != "" && text != "unrecognized connectID" {
			return nil, brokenBy(text)
		}
		return nil, io.EOF
	}
	return nil, fmt.Errorf("%w: a %s packet that is not for this open stream", wire.ErrBadReply, p.GetType())
}

func (o *packetOrder) dialled(p *client.Packet) error {
	r := p.GetDialResponse()
	switch {
	case p.GetType() == client.PacketType_DIAL_CLS:
		return fmt.Errorf("%w: the dial was abandoned", wire.ErrNoRoute)
	case p.GetType() != client.PacketType_DIAL_RSP || r.GetRandom() != o.random:
		return fmt.Errorf("%w: a %s packet before the answer to the dial", wire.ErrBadReply, p.GetType())
	case r.GetError() != "":
		return wire.DialFailure(r.GetError())
	case r.GetConnectID() == 0:
		return fmt.Errorf("%w: the answer to the dial names no connection", wire.ErrBadReply)
	}
	o.id = r.GetConnectID()
	return nil
}

func brokenBy(text string) error {
	return fmt.Errorf("%w: the Konnectivity server says %.200q", io.ErrUnexpectedEOF, text)
}

// brokenStream keeps the end of a gRPC stream from passing for a connection's.
func brokenStream(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: the Konnectivity server ended the stream", io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("the stream to the Konnectivity server broke: %w", err)
}
