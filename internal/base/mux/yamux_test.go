package mux

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/kegress/kegress/internal/base/pipe"
)

// Releases that speak only version 1 are built on go-yamux, which is the peer here.

const hello1 = "kegress\n\x01\x01"

func record(k kind, body []byte) []byte {
	return append(be.AppendUint16([]byte{byte(k)}, uint16(len(body))), body...)
}

func readRecord(r io.Reader) (kind, []byte, error) {
	var head [recordHead]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	body := make([]byte, be.Uint16(head[1:]))
	_, err := io.ReadFull(r, body)
	return kind(head[0]), body, err
}

func yamuxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	// Its windows stall when they grow, which the releases mend outside it.
	config.LogOutput, config.MaxStreamWindowSize, config.MaxMessageSize = io.Discard, firstWindow1, 32<<10
	return config
}

// withYamux returns a function that opens a stream between this package and go-yamux.
func withYamux(t *testing.T, yamuxIsGateway bool) func() (*Stream, *yamux.Stream) {
	ours, theirs := pipe.New()
	must(io.WriteString(theirs, hello1))
	if yamuxIsGateway {
		s := must((&Client{Budget: NewBudget(testBudget), Dial: func(context.Context) (net.Conn, error) { return ours, nil }}).Connect(t.Context()))
		must(io.ReadFull(theirs, make([]byte, len(hello1))))
		peer := must(yamux.Server(theirs, yamuxConfig(), nil))
		t.Cleanup(func() { s.Abort(); _ = peer.Close() })
		return func() (*Stream, *yamux.Stream) {
			st, other := must(s.Open("a.test:1")), must(peer.AcceptStream())
			if k, body, err := readRecord(other); k != kindOpen || string(body) != "a.test:1" {
				t.Fatalf("the request is %d %q, %v", k, body, err)
			}
			must(other.Write(record(kindOpened, nil)))
			must(0, st.Await(t.Context()))
			return st, other
		}
	}
	accepted := make(chan *Stream, 1)
	s, _, err := (&Server{Budget: NewBudget(testBudget), MaxSessions: 1, Accept: func(st *Stream, _ string) { accepted <- st }}).Attach(ours)
	must(0, err)
	must(io.ReadFull(theirs, make([]byte, len(hello1))))
	peer := must(yamux.Client(theirs, yamuxConfig(), nil))
	t.Cleanup(func() { s.Abort(); _ = peer.Close() })
	return func() (*Stream, *yamux.Stream) {
		other := must(peer.OpenStream(t.Context()))
		must(other.Write(record(kindOpen, []byte("a.test:1"))))
		st := <-accepted
		st.Grant()
		if k, _, err := readRecord(other); k != kindOpened {
			t.Fatalf("the answer is %d, %v", k, err)
		}
		return st, other
	}
}

func eachRole(t *testing.T, test func(t *testing.T, open func() (*Stream, *yamux.Stream))) {
	for _, gateway := range []bool{true, false} {
		t.Run(fmt.Sprint("yamux is the gateway: ", gateway), func(t *testing.T) { test(t, withYamux(t, gateway)) })
	}
}

func TestBulkWithYamux(t *testing.T) {
	eachRole(t, func(t *testing.T, open func() (*Stream, *yamux.Stream)) {
		var wg sync.WaitGroup
		defer wg.Wait()
		for seed := range uint64(4) {
			st, other := open()
			_, _ = st.SetDeadline(time.Now().Add(time.Minute)), other.SetDeadline(time.Now().Add(time.Minute))
			want := noise(seed, 3<<20)
			wg.Go(func() { // it echoes, in records of other sizes
				for rng := rand.New(rand.NewPCG(seed, 0)); ; {
					k, body, err := readRecord(other)
					if err != nil || k != kindData {
						_, _ = other.Write(record(k, nil))
						return
					}
					at := rng.IntN(len(body) + 1)
					_, _ = other.Write(append(record(k, body[:at]), record(k, body[at:])...))
				}
			})
			wg.Go(func() { _, _ = st.Write(want); _ = st.CloseWrite() })
			wg.Go(func() {
				if got, err := io.ReadAll(st); err != nil || !bytes.Equal(got, want) {
					t.Errorf("seed %d: %d of %d bytes, %v", seed, len(got), len(want), err)
				}
			})
		}
	})
}

func TestEndsWithYamux(t *testing.T) {
	eachRole(t, func(t *testing.T, open func() (*Stream, *yamux.Stream)) {
		for name, c := range map[string]struct {
			last string
			fin  bool
			want error
		}{
			"a close":             {"", true, nil},
			"a reset":             {"", false, ErrCut},
			"a cut":               {"\x06\x00\x00", true, ErrCut},
			"a FIN in the middle": {"\x04\x00\x05", true, ErrCut},
		} {
			st, other := open()
			_ = st.SetDeadline(time.Now().Add(time.Minute))
			if must(other.Write(append(record(kindData, []byte("413")), c.last...))); c.fin {
				must(0, other.CloseWrite())
			}
			_ = other.Reset()
			if got, err := io.ReadAll(st); string(got) != "413" || !errors.Is(err, c.want) {
				t.Errorf("%s: %q, %v", name, got, err)
			}
		}
		st, other := open()
		must(io.WriteString(st, "bye"))
		must(0, st.Close())
		if got, err := io.ReadAll(other); string(got) != "\x04\x00\x03bye" || err != nil {
			t.Errorf("our close: %q, %v", got, err)
		}
		st, other = open()
		st.Reset()
		if k, _, err := readRecord(other); k != kindCut && !errors.Is(err, yamux.ErrStreamReset) {
			t.Errorf("our reset: %d, %v", k, err)
		}
	})
}
