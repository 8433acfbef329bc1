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

// hello2 is all that a gateway of version 2 says before its segments.
var hello2 = "kegress\n\x01\x02" + "\x00" + "PLACE..." + "gw-1\r\n" + strings.Repeat("\x00", 57) + strings.Repeat("S", 16) + strings.Repeat("C", 16) + strings.Repeat("K", 32)

// scripted is a gateway that says hello, and then only what the test has it say.
func scripted(hello string, budget int64) (*Session, *pipe.Conn, error) {
	near, far := pipe.New()
	must(io.WriteString(far, hello))
	dials := make(chan net.Conn, 1)
	dials <- near
	s, err := (&Client{Budget: NewBudget(budget), Dial: func(context.Context) (net.Conn, error) {
		select {
		case conn := <-dials:
			return conn, nil
		default:
			return nil, ErrGone
		}
	}}).Connect(context.Background())
	return s, far, err
}

func frame1(kind, flags, stream byte, body string) string {
	return string([]byte{0, kind, 0, flags, 0, 0, 0, stream, 0, 0, byte(len(body) >> 8), byte(len(body))}) + body
}

func frame2(stream, kind byte, body string) string {
	return string([]byte{0, 0, 0, stream, kind, byte(len(body) >> 8), byte(len(body))}) + body
}

func segment2(offset, received uint64, log string) string {
	head := be.AppendUint64(be.AppendUint64(nil, offset), received)
	return string(be.AppendUint32(append(head, 0, 16, 0, 0), uint32(len(log)))) + log
}

func readAvailable(conn *pipe.Conn) []byte {
	synctest.Wait()
	sent := make([]byte, pipe.Capacity)
	return sent[:must(conn.Read(sent))]
}

func TestTheWire(t *testing.T) {
	// HMAC-SHA256 with the key, of the challenge and the carrier's number.
	const proof = "\x28\xaa\xbf\xa4\xbb\x66\x29\x48\x17\x13\xc5\xbc\xc8\x0b\x03\x7a\xd2\x53\xb2\x0f\x46\xea\x08\xbd\x40\xc5\xf9\x13\x57\xbb\xc6\x08"
	for name, c := range map[string]struct {
		hello, says string
		sent        []string
	}{
		"version 1": {hello1, frame1(0, 2, 1, "\x02\x00\x00\x04\x00\x02hi\x05\x00\x00"), []string{
			hello1, frame1(1, 1, 1, ""), frame1(0, 0, 1, "\x01\x00\x08a.test:1"), frame1(0, 0, 1, "\x04\x00\x02ho"), frame1(0, 0, 1, "\x05\x00\x00"),
		}},
		// The second segment repeats a part of the first, and the gateway is a later one.
		"version 2": {strings.Replace(hello2, "\x01\x02", "\x01\x07", 1), segment2(0, 0, frame2(1, 2, "")+"\x00\x00") + segment2(7, 0, frame2(1, 4, "hi")+frame2(1, 5, "")), []string{
			"kegress\n\x02\x02" + strings.Repeat("\x00", 16), "\x00\x00\x00\x00\x00\x00\x00\x01" + proof, frame2(1, 1, "a.test:1"),
			// OFFSET 15, RECEIVED 23, CREDIT 320 KiB, no flags, LENGTH 9
			"\x00\x00\x00\x00\x00\x00\x00\x0f\x00\x00\x00\x00\x00\x00\x00\x17\x00\x05\x00\x00\x00\x00\x00\x09" + frame2(1, 4, "ho"), frame2(1, 5, ""),
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(c.hello, testBudget)
			defer s.Abort()
			st := must(s.Open("a.test:1"))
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
			if s.Version() == 2 && s.Name() != "gw-1__" {
				t.Errorf("its name is %q", s.Name())
			}
		})
	}
}

func TestAStrangerIsSentNothing(t *testing.T) {
	for hello, want := range map[string]error{"SSH-2.0-OpenSSH": ErrProtocol, "kegress\n\x03\x04": ErrProtocol, "kegr": ErrSilent} {
		synctest.Test(t, func(t *testing.T) {
			_, far, err := scripted(hello, testBudget)
			if sent, _ := io.ReadAll(far); !errors.Is(err, want) || len(sent) > 0 {
				t.Errorf("%q: %v, after sending %q", hello, err, sent)
			}
		})
	}
}

func TestAGatewayThatBreaksTheRulesLosesItsSession(t *testing.T) {
	opened := frame2(1, 2, "")
	for name, says := range map[string]string{
		"1: opens a stream":         frame1(1, flagSYN, 2, ""),
		"1: sends a huge frame":     "\x00\x00\x00\x00\x00\x00\x00\x01\x7f\xff\xff\xff",
		"1: exceeds the window":     frame1(0, flagACK, 1, "\x02\x00\x00") + strings.Repeat(frame1(0, 0, 1, string(record(kindData, make([]byte, 60_000)))), 5),
		"2: opens a stream":         segment2(0, 0, frame2(2, 1, "a.test:1")),
		"2: exceeds the window":     segment2(0, 0, opened+frame2(1, 4, strings.Repeat("x", firstWindow+1))),
		"2: leaves a gap":           segment2(1, 0, opened),
		"2: acknowledges too much":  segment2(0, 1000, opened),
		"2: sends data unconnected": segment2(0, 0, frame2(1, 4, "x")),
		"2: sends data after a FIN": segment2(0, 0, opened+frame2(1, 5, "")+frame2(1, 4, "x")),
		"2: sends a long refusal":   segment2(0, 0, frame2(1, 3, strings.Repeat("x", maxText+1))),
		"2: sends an unknown frame": segment2(0, 0, frame2(1, 77, "")),
	} {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(map[byte]string{'1': hello1, '2': hello2}[name[0]], testBudget)
			defer s.Abort()
			must(s.Open("a.test:1"))
			_, _ = io.WriteString(far, says)
			if synctest.Wait(); !errors.Is(s.Err(), ErrProtocol) {
				t.Errorf("%s: %v", name, s.Err())
			}
		})
	}
}

func TestTinyFramesCostOnlyTheirBytes(t *testing.T) {
	const streams, size = 40, 2000
	for _, hello := range []string{hello1, hello2} {
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted(hello, testBudget)
			defer s.Abort()
			var log strings.Builder
			for i := range byte(streams) {
				must(s.Open("a.test:1"))
				if id := 2*i + 1; hello == hello1 {
					log.WriteString(frame1(0, flagACK, id, "\x02\x00\x00") + strings.Repeat(frame1(0, 0, id, "\x04\x00\x01x"), size))
				} else {
					log.WriteString(frame2(id, 2, "") + strings.Repeat(frame2(id, 4, "x"), size))
				}
			}
			if hello == hello1 {
				must(io.WriteString(far, log.String()))
			} else {
				must(io.WriteString(far, segment2(0, 0, log.String())))
			}
			if synctest.Wait(); s.budget.Held() < streams*size || s.budget.Held() > 8*streams*size {
				t.Errorf("%d bytes take %d", streams*size, s.budget.Held())
			}
		})
	}
}

// attached is a gateway, and the connection of a sidecar that has got through the hellos.
func attached(version byte, budget int64, accept func(*Stream, string)) (*Session, *pipe.Conn) {
	near, far := pipe.New()
	go func() {
		must(readHello(near))
		if must(near.Write(encode(nil, hello{magic, version, version}))); version == 2 {
			must(near.Write(encode(nil, query{})))
			a := must(decode[answer](near))
			must(near.Write(encode(nil, claim{1, a.Key.prove(a.Challenge, 1)})))
		}
	}()
	s, _, err := (&Server{Budget: NewBudget(budget), MaxSessions: 1, Accept: accept}).Attach(far)
	synctest.Wait()
	return must(s, err), near
}

func TestASidecarThatAsksAndNeverReadsLosesItsSession(t *testing.T) {
	for _, budget := range []int64{1 << 20, maxBudget} {
		synctest.Test(t, func(t *testing.T) {
			s, conn := attached(2, budget, func(st *Stream, _ string) { st.Refuse(Refusal{Text: strings.Repeat("x", 1000)}) })
			defer s.Abort()
			for offset, err := uint64(0), error(nil); err == nil; synctest.Wait() {
				if held := s.budget.Held(); held > min(budget, maxLog)+2*maxChunk {
					t.Fatalf("it holds %d bytes", held)
				}
				log := frame2(1, 1, "a.test:1")
				_, err = io.WriteString(conn, segment2(offset, 0, log))
				offset += uint64(len(log))
			}
			if !errors.Is(s.Err(), ErrProtocol) {
				t.Errorf("it ended with %v", s.Err())
			}
		})
	}
}

// The forms of a fuzzer's input: a carrier's bytes in either version, or what goes inside them.
const (
	raw1 = iota
	records1
	raw2
	log2
	forms
)

func addSeeds(f *testing.F, first1, first2 string) {
	for _, rest := range []string{"\x04\x00\x02hi\x05\x00\x00", "\x04\xff\xffhi", "\x03\x00\x02\x01x", "\x03\xff\xff", "\x06\x00\x00", "\x09\x00\x00", "\x08\x00\x08\xff\xff\xff\xff\xff\xff\xff\xff", "\x07\x00\x00"} {
		f.Add([]byte(frame1(0, flagSYN, 1, first1+rest)+frame1(2, flagSYN, 0, "")+frame1(3, 0, 0, "")), byte(raw1), byte(3))
		f.Add([]byte(frame1(0, flagACK, 1, first1+rest)+frame1(1, flagFIN, 1, "")), byte(raw1), byte(200))
		f.Add([]byte(first1+rest), byte(records1), byte(0))
		f.Add([]byte(segment2(0, 0, first2)+segment2(2, 0, first2[2:]+"\x00\x00\x00\x01"+rest)), byte(raw2), byte(4))
		f.Add([]byte(first2+"\x00\x00\x00\x01"+rest), byte(log2), byte(100))
	}
}

// say sends the input in pieces, discards the answers, and closes.
func say(conn *pipe.Conn, says []byte, form, flags, piece byte) {
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	switch says = says[:min(len(says), 60_000)]; form {
	case records1:
		says = []byte(frame1(0, flags, 1, string(says)))
	case log2:
		says = []byte(segment2(0, 0, string(says)))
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
	addSeeds(f, "\x02\x00\x00", frame2(1, 2, ""))
	f.Fuzz(func(t *testing.T, says []byte, form, piece byte) {
		form %= forms
		synctest.Test(t, func(t *testing.T) {
			s, far, _ := scripted([]string{hello1, hello2}[form/2], minBudget)
			st := must(s.Open("a.test:1"))
			go fill(st)
			say(far, says, form, flagACK, piece)
			got, err := io.ReadAll(st)
			if len(got) > len(says) || err == nil && form%2 == 1 && !bytes.ContainsAny(says, "\x05\x07") {
				t.Errorf("%q gave %q, %v", says, got, err)
			}
			_ = st.Close()
			if time.Sleep(2 * MaxPause); s.Usable() || s.budget.Held() != 0 || s.budget.promised.Load() != 0 {
				t.Errorf("%d bytes are left", s.budget.Held())
			}
		})
	})
}

// The same goes for the gateway, whatever a sidecar sends.
func FuzzSidecarsBytes(f *testing.F) {
	addSeeds(f, "\x01\x00\x08a.test:1", frame2(1, 1, "a.test:1"))
	f.Fuzz(func(t *testing.T, says []byte, form, piece byte) {
		form %= forms
		synctest.Test(t, func(t *testing.T) {
			var got counter
			s, conn := attached(1+form/2, minBudget, func(st *Stream, _ string) {
				st.Grant()
				go fill(st)
				go func() { _, _ = st.WriteTo(&got); _ = st.Close() }()
			})
			say(conn, says, form, flagSYN, piece)
			if time.Sleep(2 * MaxPause); s.Usable() || got.Load() > int64(len(says)) || s.budget.Held() != 0 || s.budget.promised.Load() != 0 {
				t.Errorf("%d bytes were delivered, and %d are left", got.Load(), s.budget.Held())
			}
		})
	})
}

// Nor can any hello take a session without the answer to its challenge, or leave one behind.
func FuzzHellos(f *testing.F) {
	f.Add([]byte(hello1))
	f.Add([]byte(hello2))
	f.Add(encode(encode(encode(nil, hello{magic, 2, 2}), query{}), claim{Carrier: 1}))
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
			server := &Server{Budget: NewBudget(minBudget), MaxSessions: 1, Accept: func(*Stream, string) {}}
			if s, _, err := server.Attach(far); err == nil {
				if s.Abort(); s.Version() != 1 {
					t.Error("it got a session of version 2")
				}
			}
			if synctest.Wait(); len(server.all()) > 0 {
				t.Error("a session is left")
			}
		})
	})
}
