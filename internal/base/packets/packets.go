// Package packets has what a client and an agent of Konnectivity's gRPC protocol both need.
package packets

import "sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"

// MaxData leaves room for a packet's header in grpc's 32 KiB buffers. Its next size is 1 MB.
const MaxData = 32<<10 - 64

// DialRequest asks for a connection. random names the dial.
func DialRequest(address string, random int64) *client.Packet {
	return &client.Packet{Type: client.PacketType_DIAL_REQ, Payload: &client.Packet_DialRequest{
		DialRequest: &client.DialRequest{Protocol: "tcp", Address: address, Random: random},
	}}
}

// DialResponse gives the connection an id, or says why there is none.
func DialResponse(random, id int64, failure string) *client.Packet {
	return &client.Packet{Type: client.PacketType_DIAL_RSP, Payload: &client.Packet_DialResponse{
		DialResponse: &client.DialResponse{Random: random, ConnectID: id, Error: failure},
	}}
}

// Data carries a connection's bytes.
func Data(id int64, data []byte) *client.Packet {
	return &client.Packet{Type: client.PacketType_DATA, Payload: &client.Packet_Data{Data: &client.Data{ConnectID: id, Data: data}}}
}

// CloseRequest is a client's close.
func CloseRequest(id int64) *client.Packet {
	return &client.Packet{Type: client.PacketType_CLOSE_REQ, Payload: &client.Packet_CloseRequest{CloseRequest: &client.CloseRequest{ConnectID: id}}}
}

// CloseResponse is an agent's.
func CloseResponse(id int64) *client.Packet {
	return &client.Packet{Type: client.PacketType_CLOSE_RSP, Payload: &client.Packet_CloseResponse{CloseResponse: &client.CloseResponse{ConnectID: id}}}
}
