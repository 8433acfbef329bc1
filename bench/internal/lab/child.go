package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
)

// As its first argument, each makes a program that calls builtin.RunChild that part of
// Konnectivity, with upstream's flags.
const (
	ServerRole = "konnectivity-server"
	AgentRole  = "konnectivity-agent"
	// GatewayRole is the gateway, with its dials translated.
	GatewayRole = "gateway"
)

const (
	natVariable = "LAB_TRANSLATION"
	// The lab's DNS never answers for silentName, so a dial to it runs into the agent's timeout.
	silentName = "silent.lab.test"
)

// InstallTranslation does for the built-in agent what kube-proxy does on a
// node. The agent's dial has no hook, so it rewrites requests as they are decoded.
func InstallTranslation() error {
	table := os.Getenv(natVariable)
	if table == "" {
		return nil
	}
	codec := translatingCodec{CodecV2: encoding.GetCodecV2("proto")}
	if err := json.Unmarshal([]byte(table), &codec.nat); err != nil {
		return fmt.Errorf("%s: %w", natVariable, err)
	}
	encoding.RegisterCodecV2(codec)
	codec.nat.useNodeDNS()
	return nil
}

func (n translation) useNodeDNS() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, n.NodeDNS)
	}}
}

type translatingCodec struct {
	encoding.CodecV2
	nat translation
}

func (c translatingCodec) Unmarshal(data mem.BufferSlice, message any) error {
	err := c.CodecV2.Unmarshal(data, message)
	if packet, _ := message.(*client.Packet); packet.GetDialRequest() != nil {
		dial := packet.GetDialRequest()
		if c.nat.Report && !portTooHigh(dial.Address) {
			fmt.Printf("%q\n", dial.Address)
		}
		dial.Address = c.nat.translate(dial.Address)
	}
	return err
}
