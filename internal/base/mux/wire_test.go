package mux

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/pipe"
)

// The literal bytes here are the wire format, which later releases keep.

// gatewayHello is all that a gateway of version 2 says before its segments.
var gatewayHello = "kegress\n\x01\x02" + "\x00" + "PLACE..." + "gw-1\r\n" + strings.Repeat("\x00", 57) + strings.Repeat("S", 16) + strings.Repeat("C", 16) + strings.Repeat("K", 32)

// scripted is a gateway that says hello, and then only what the test has it say.
func scripted(hello string, budget int64) (*Session, *pipe.Conn, error) {
	near, far := pipe.New()
	must(io.WriteString(far, hello))
	dials := make(chan net.Conn, 1)
	dials <- near
	s, err := (&Client{Budget: newBudget(budget), Dial: func(context.Context) (net.Conn, error) {
		select {
		case conn := <-dials:
			return conn, nil
		default:
			return nil, ErrGone
		}
	}}).Connect(context.Background())
	return s, far, err
}

func frame(stream, kind byte, body string) string {
	return string([]byte{0, 0, 0, stream, kind, byte(len(body) >> 8), byte(len(body))}) + body
}

func inSegment(offset, received uint64, log string) string {
	head := be.AppendUint64(be.AppendUint64(nil, offset), received)
	return string(be.AppendUint32(append(head, 0, 16, 0, 0), uint32(len(log)))) + log
}

func readAvailable(conn *pipe.Conn) []byte {
	synctest.Wait()
	sent := make([]byte, pipe.Capacity)
	return sent[:must(conn.Read(sent))]
}

func TestTheWire(t *testing.T) {
	// HMAC-SHA256 with the key, of the challenge and the transport's number.
	const proof = "\x28\xaa\xbf\xa4\xbb\x66\x29\x48\x17\x13\xc5\xbc\xc8\x0b\x03\x7a\xd2\x53\xb2\x0f\x46\xea\x08\xbd\x40\xc5\xf9\x13\x57\xbb\xc6\x08"
	for name, c := range map[string]struct {
		hello, says string
		sent        []string
	}{
		// The second segment repeats a part of the first, and the gateway is a later one.
		"version 2": {strings.Replace(gatewayHello, "\x01\x02", "\x01\x07", 1), inSegment(0, 0, frame(1, 2, "")+"\x00\x00") + inSegment(7, 0, frame(1, 4, "hi")+frame(1, 5, "")), []string{
			"kegress\n\x02\x02" + strings.Repeat("\x00", 16), "\x00\x00\x00\x00\x00\x00\x00\x01" + proof, frame(1, 1, "a.test:1"),
			// OFFSET 15, RECEIVED 23, CREDIT 160 KiB, no flags, LENGTH 9
			"\x00\x00\x00\x00\x00\x00\x00\x0f\x00\x00\x00\x00\x00\x00\x00\x17\x00\x02\x80\x00\x00\x00\x00\x09" + frame(1, 4, "ho"), frame(1, 5, ""),
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(c.hello, testBudget)
			defer s.Abort()
			st := must(s.Open("a.test:1", ""))
			synctest.Wait()
			must(io.WriteString(far, c.says))
			got := must(io.ReadAll(st))
			must(io.WriteString(st, "ho"))
			synctest.Wait()
			must(0, st.CloseWrite())
			sent := readAvailable(far)
			for _, want := range c.sent {
				if !bytes.Contains(sent, []byte(want)) || string(got) != "hi" {
					t.Errorf("%s: got %q; no %q in %q", name, got, want, sent)
				}
			}
			if s.Name() != "gw-1__" {
				t.Errorf("its name is %q", s.Name())
			}
		})
	}
}

func TestAStrangerIsSentNothing(t *testing.T) {
	for hello, want := range map[string]error{"SSH-2.0-OpenSSH": ErrProtocol, "kegress\n\x01\x01": ErrProtocol, "kegress\n\x03\x04": ErrProtocol, "kegr": ErrSilent} {
		synctest.Test(t, func(t *testing.T) {
			_, far, err := scripted(hello, testBudget)
			if sent, _ := io.ReadAll(far); !errors.Is(err, want) || len(sent) > 0 {
				t.Errorf("%q: %v, after sending %q", hello, err, sent)
			}
		})
	}
}

func TestAGatewayThatBreaksTheRulesLosesItsSession(t *testing.T) {
	opened := frame(1, 2, "")
	for name, says := range map[string]string{
		"opens a stream":         inSegment(0, 0, frame(2, 1, "a.test:1")),
		"exceeds the window":     inSegment(0, 0, opened+frame(1, 4, strings.Repeat("x", firstWindow+1))),
		"leaves a gap":           inSegment(1, 0, opened),
		"acknowledges too much":  inSegment(0, 1000, opened),
		"sends data unconnected": inSegment(0, 0, frame(1, 4, "x")),
		"sends data after a FIN": inSegment(0, 0, opened+frame(1, 5, "")+frame(1, 4, "x")),
		"sends a long refusal":   inSegment(0, 0, frame(1, 3, strings.Repeat("x", maxText+1))),
		"sends an unknown frame": inSegment(0, 0, frame(1, 77, "")),
	} {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(gatewayHello, testBudget)
			defer s.Abort()
			must(s.Open("a.test:1", ""))
			_, _ = io.WriteString(far, says)
			if synctest.Wait(); !errors.Is(s.Err(), ErrProtocol) {
				t.Errorf("%s: %v", name, s.Err())
			}
		})
	}
}

func TestTinyFramesCostOnlyTheirBytes(t *testing.T) {
	const streams, size = 40, 2000
	synctest.Test(t, func(t *testing.T) {
		s, far, _ := scripted(gatewayHello, testBudget)
		defer s.Abort()
		var log strings.Builder
		for i := range byte(streams) {
			must(s.Open("a.test:1", ""))
			log.WriteString(frame(2*i+1, 2, "") + strings.Repeat(frame(2*i+1, 4, "x"), size))
		}
		must(io.WriteString(far, inSegment(0, 0, log.String())))
		if synctest.Wait(); s.budget.Held() < streams*size || s.budget.Held() > 8*streams*size {
			t.Errorf("%d bytes take %d", streams*size, s.budget.Held())
		}
	})
}

// attached is a gateway, and the connection of a sidecar that has got through the hellos.
func attached(budget int64, accept func(*Stream, Request)) (*Session, *pipe.Conn) {
	near, far := pipe.New()
	go func() {
		must(0, readHello(near))
		must(near.Write(encode(encode(nil, ownHello), query{})))
		a := must(decode[answer](near))
		must(near.Write(encode(nil, claim{1, a.Key.prove(a.Challenge, 1)})))
	}()
	s, _, err := (&Server{Budget: newBudget(budget), MaxSessions: 1, Admit: admitAll, Accept: accept}).Attach(far)
	synctest.Wait()
	return must(s, err), near
}

func TestASidecarThatAsksAndNeverReadsLosesItsSession(t *testing.T) {
	for _, budget := range []int64{1 << 20, 256 << 20} {
		synctest.Test(t, func(t *testing.T) {
			s, conn := attached(budget, func(st *Stream, _ Request) { st.Refuse(Refusal{Text: strings.Repeat("x", 1000)}) })
			defer s.Abort()
			for offset, err := uint64(0), error(nil); err == nil; synctest.Wait() {
				if held := s.budget.Held(); held > min(budget, maxFlight+spareLog)+2*maxChunk {
					t.Fatalf("it holds %d bytes", held)
				}
				log := frame(1, 1, "a.test:1")
				_, err = io.WriteString(conn, inSegment(offset, 0, log))
				offset += uint64(len(log))
			}
			if !errors.Is(s.Err(), ErrProtocol) {
				t.Errorf("it ended with %v", s.Err())
			}
		})
	}
}

// A fuzzer's input is a transport's bytes, or the log inside them.
func addSeeds(f *testing.F, first string) {
	for _, rest := range []string{"\x04\x00\x02hi\x05\x00\x00", "\x04\xff\xffhi", "\x03\x00\x02\x01x", "\x03\xff\xff", "\x06\x00\x00", "\x09\x00\x00", "\x08\x00\x08\xff\xff\xff\xff\xff\xff\xff\xff", "\x07\x00\x00"} {
		f.Add([]byte(inSegment(0, 0, first)+inSegment(2, 0, first[2:]+"\x00\x00\x00\x01"+rest)), false, byte(4))
		f.Add([]byte(first+"\x00\x00\x00\x01"+rest), true, byte(100))
	}
}

// say sends the input in pieces, discards the answers, and closes.
func say(conn *pipe.Conn, says []byte, isLog bool, piece byte) {
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	if says = says[:min(len(says), 60_000)]; isLog {
		says = []byte(inSegment(0, 0, string(says)))
	}
	for size := max(int(piece)+1, len(says)/256); len(says) > 0; synctest.Wait() {
		_, _ = conn.Write(says[:min(len(says), size)])
		says = says[min(len(says), size):]
	}
	_ = conn.Close()
}

// Whatever the gateway sends, the sidecar neither panics nor hangs, delivers only
// bytes that were sent, invents no EOF, and gives all its memory back.
func FuzzGatewaysBytes(f *testing.F) {
	addSeeds(f, frame(1, 2, ""))
	f.Fuzz(func(t *testing.T, says []byte, isLog bool, piece byte) {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(gatewayHello, minBudget)
			st := must(s.Open("a.test:1", ""))
			go fill(st)
			say(far, says, isLog, piece)
			got, err := io.ReadAll(st)
			if len(got) > len(says) || err == nil && isLog && !bytes.ContainsAny(says, "\x05\x07") {
				t.Errorf("%q gave %q, %v", says, got, err)
			}
			_ = st.Close()
			if time.Sleep(2 * MaxPause); s.Usable() || s.budget.Held() != 0 || s.budget.lent() != 0 {
				t.Errorf("%d bytes are left", s.budget.Held())
			}
		})
	})
}

// The same goes for the gateway, whatever a sidecar sends.
func FuzzSidecarsBytes(f *testing.F) {
	addSeeds(f, frame(1, 1, "a.test:1"))
	f.Fuzz(func(t *testing.T, says []byte, isLog bool, piece byte) {
		synctest.Test(t, func(t *testing.T) {
			var got counter
			s, conn := attached(minBudget, func(st *Stream, _ Request) {
				st.Grant()
				go fill(st)
				go func() { _, _ = st.WriteTo(&got); _ = st.Close() }()
			})
			say(conn, says, isLog, piece)
			if time.Sleep(2 * MaxPause); s.Usable() || got.Load() > int64(len(says)) || s.budget.Held() != 0 || s.budget.lent() != 0 {
				t.Errorf("%d bytes were delivered, and %d are left", got.Load(), s.budget.Held())
			}
		})
	})
}

// Nor can any hello take a session without the answer to its challenge, or leave one behind.
func FuzzHellos(f *testing.F) {
	f.Add([]byte("kegress\n\x01\x01"))
	f.Add([]byte(gatewayHello))
	f.Add(encode(encode(encode(nil, ownHello), query{}), claim{Transport: 1}))
	f.Fuzz(func(t *testing.T, says []byte) {
		says = says[:min(len(says), 1000)]
		synctest.Test(t, func(t *testing.T) {
			if s, _, err := scripted(string(says), minBudget); err == nil {
				if s.Abort(); strings.ContainsAny(s.Name(), " \n\"") {
					t.Errorf("its name is %q", s.Name())
				}
			}
			near, far := pipe.New()
			must(near.Write(says))
			server := &Server{Budget: newBudget(minBudget), MaxSessions: 1, Admit: admitAll, Accept: func(*Stream, Request) {}}
			if s, _, err := server.Attach(far); err == nil {
				s.Abort()
				t.Error("it got a session")
			}
			if synctest.Wait(); len(server.all()) > 0 {
				t.Error("a session is left")
			}
		})
	})
}
