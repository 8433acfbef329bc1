package process

import (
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
