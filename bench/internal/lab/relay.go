package lab

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
)

const (
	// agentDialTimeout is fixed in every agent.
	agentDialTimeout = 5 * time.Second
	// relayWindow bounds what the relay takes from the server while the agent does not read.
	relayWindow = 256 << 10
)

// relay translates addresses for an agent binary, in which the lab cannot
// install its codec. It is the server to that agent, and the agent to the server.
type relay struct {
	agent.UnimplementedAgentServiceServer
	lab    *Lab
	name   string // the agent's
	server string
	nat    translation
}

// startRelay returns the address for the agent to connect to.
func (l *Lab) startRelay(name, server string, nat translation) (string, error) {
	cert, err := tls.LoadX509KeyPair(l.Path("server.crt"), l.Path("server.key"))
	if err != nil {
		return "", err
	}
	s := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{cert}, ClientCAs: l.TunnelCA.Pool, ClientAuth: tls.RequireAndVerifyClientCert,
	})))
	agent.RegisterAgentServiceServer(s, &relay{lab: l, name: name, server: server, nat: nat})
	l.OnClose(s.Stop)
	listener, err := l.listen("", func(listener net.Listener) { _ = s.Serve(listener) })
	if err != nil {
		return "", err
	}
	return listener.Address, nil
}

// Connect joins one stream of the agent's to one of the server's, until either ends.
func (r *relay) Connect(toAgent agent.AgentService_ConnectServer) error {
	// A connection for each stream has no back-off to wait out when the server returns.
	conn, err := grpc.NewClient("passthrough:///"+r.server, grpc.WithTransportCredentials(credentials.NewTLS(r.lab.TunnelTLS())),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(relayWindow), grpc.WithStaticConnWindowSize(relayWindow))
	if err != nil {
		return err
	}
	defer conn.Close()
	identity, _ := metadata.FromIncomingContext(toAgent.Context())
	toServer, err := agent.NewAgentServiceClient(conn).Connect(metadata.NewOutgoingContext(toAgent.Context(), identity))
	if err != nil {
		return err
	}
	header, err := toServer.Header()
	if err != nil {
		return err
	}
	if err := toAgent.SendHeader(header); err != nil {
		return err
	}
	s := &relayedStream{relay: r, toAgent: toAgent, toServer: toServer, failures: map[int64]dialFailure{}}
	ended := make(chan error, 2)
	go func() { ended <- s.copyToAgent() }()
	go func() { ended <- s.copyToServer() }()
	if err := <-ended; !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// relayedStream holds one packet in each direction, so back-pressure passes through it.
type relayedStream struct {
	*relay
	toAgent  agent.AgentService_ConnectServer
	toServer agent.AgentService_ConnectClient
	sending  sync.Mutex // to the server

	mu       sync.Mutex
	failures map[int64]dialFailure // by the dial's random number
}

// dialFailure is how a dial would end on a node. The agent, whose resolver is
// the machine's, is given an invalid port instead, and its answer is replaced.
// So it looks nothing up, and a frozen agent still answers nothing.
type dialFailure struct {
	text  string
	after time.Duration
}

func (s *relayedStream) copyToAgent() error {
	for {
		packet, err := s.toServer.Recv()
		if err != nil {
			return err
		}
		if dial := packet.GetDialRequest(); dial != nil {
			s.rewrite(dial)
		}
		if err := s.toAgent.Send(packet); err != nil {
			return err
		}
	}
}

func (s *relayedStream) rewrite(dial *client.DialRequest) {
	if !portTooHigh(dial.Address) {
		s.lab.Journal.add(Event{Kind: AgentDial, Subject: strconv.Quote(dial.Address), Agent: s.name})
	}
	var failure dialFailure
	switch address := s.nat.translate(dial.Address); {
	case dial.Protocol != "tcp":
		failure.text = "dial " + dial.Protocol + ": the lab has only tcp"
	case address == unknownTarget:
		host, _, _ := net.SplitHostPort(dial.Address)
		failure.text = "dial tcp: lookup " + host + ": no such host"
	case address == silentTarget:
		failure = dialFailure{"dial tcp " + dial.Address + ": i/o timeout", agentDialTimeout}
	default:
		dial.Address = address
		return
	}
	dial.Protocol, dial.Address = "tcp", invalidPortAddress
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[dial.Random] = failure
}

func (s *relayedStream) copyToServer() error {
	for {
		packet, err := s.toAgent.Recv()
		if err != nil {
			return err
		}
		if delay := s.replaceError(packet.GetDialResponse()); delay > 0 {
			time.AfterFunc(delay, func() { _ = s.sendToServer(packet) }) // the loops see a stream's end for themselves
		} else if err := s.sendToServer(packet); err != nil {
			return err
		}
	}
}

// replaceError returns how long to hold the answer back. It accepts nil.
func (s *relayedStream) replaceError(answer *client.DialResponse) time.Duration {
	if answer == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	failure, ok := s.failures[answer.Random]
	if ok {
		answer.Error = failure.text
		delete(s.failures, answer.Random)
	}
	return failure.after
}

func (s *relayedStream) sendToServer(packet *client.Packet) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.toServer.Send(packet)
}
