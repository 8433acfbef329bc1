package integration

import (
	"context"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
	"sigs.k8s.io/apiserver-network-proxy/proto/header"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/tunnel"
)

// An agent that looks for a missing server connects again and again to those that it has, and hangs up.
// A dial that is given to such a link fails, on a new server, with whatever the server's send has met. A real
// agent does this a few times a second, which is too seldom to show it.
func TestAgentsThatLookForAServerFailNoDial(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode, Agents: 3, Program: labtest.Bench(t)})
		link := labtest.Must(grpc.NewClient("passthrough:///127.0.0.1:"+server.Servers[0].AgentPort(),
			grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(l.TunnelTLS()))))(t)
		defer link.Close()
		var looking sync.WaitGroup
		defer looking.Wait()
		ctx, stop := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), header.AgentID, "looking", header.AgentIdentifiers, "default-route=true"))
		defer stop()
		looking.Go(func() {
			for ctx.Err() == nil {
				visit, hangUp := context.WithCancel(ctx)
				stream, err := agent.NewAgentServiceClient(link).Connect(visit)
				if err == nil {
					_, err = stream.Header()
				}
				if hangUp(); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
		k := konnectivity(t, l, server, tunnel.Config{})
		crowd(t, 500, 8, func() error { return greet(k) })
	})
}
