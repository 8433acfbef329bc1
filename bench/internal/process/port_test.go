package process

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Each ports value stands for a process. Picked at random, dozens of these ports would be shared.
func TestTwoLabsNeverShareAPort(t *testing.T) {
	var labs [2]ports
	seen := map[string]bool{}
	for i := range 2000 {
		port, err := labs[i%2].take()
		if err != nil {
			t.Fatal(err)
		}
		if seen[port] {
			t.Fatalf("port %s was handed out twice", port)
		}
		seen[port] = true
	}
	for _, lab := range labs {
		for _, claim := range lab.claims {
			_ = claim.Close()
		}
	}
}

// A child holds a copy of every socket from its fork until its exec.
func TestAPortIsFreeWhileOthersStartPrograms(t *testing.T) {
	var children sync.WaitGroup
	defer children.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range 4 {
		children.Go(func() {
			for ctx.Err() == nil {
				if err := exec.Command("true").Run(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 1000 {
		port, err := FreePort()
		if err != nil {
			t.Fatal(err)
		}
		l, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			t.Fatal(err)
		}
		_ = l.Close()
	}
}
