package lab_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func start(t *testing.T, binaries lab.Binaries) (*lab.Lab, *lab.Tunnel) {
	return labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect, Konnectivity: binaries})
}

func connect(t *testing.T, tunnel *lab.Tunnel, target string) net.Conn {
	conn := labtest.Must(tunnel.Connect(target))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// answer returns all that the server says to a dial that fails.
func answer(t *testing.T, tunnel *lab.Tunnel, target string) string {
	return string(labtest.Must(io.ReadAll(connect(t, tunnel, target)))(t))
}

// greeted opens a stream to the Greeter, and reads up to the greeting.
func greeted(t *testing.T, tunnel *lab.Tunnel) net.Conn {
	conn := connect(t, tunnel, "127.77.1.1:22")
	for in := bufio.NewReader(conn); ; {
		if labtest.Must(in.ReadString('\n'))(t) == lab.Greeting {
			return conn
		}
	}
}

func TestEachGenerationIsWhatItIsTakenFor(t *testing.T) {
	const (
		early = `HTTP/1.1 200 OK\r\nDate: .*\r\nTransfer-Encoding: chunked\r\n\r\n`
		late  = `HTTP/1.1 200 Connection Established\r\n\r\n`
	)
	labtest.EachVersion(t, func(t *testing.T, version string) {
		want := map[string][3]string{
			labtest.EarlyOK:       {early, early + `HTTP/0.0 503 (?s:.*)connection refused`, early},
			labtest.OddStatusLine: {late, `HTTP/0.1 502 (?s:.*)connection refused`, `HTTP/1.1 500 (?s:.*)no tunnels available.*`},
			labtest.BuiltIn:       {late, `HTTP/1.1 502 (?s:.*)connection refused`, `HTTP/1.1 503 (?s:.*)No agent available`},
		}[version]
		_, tunnel := start(t, labtest.Konnectivity(t, version))
		// To a quiet target, since a greeting can overtake v0.34.0's answer.
		var success string
		for in := bufio.NewReader(connect(t, tunnel, "127.77.1.1:7")); !strings.HasSuffix(success, "\r\n\r\n"); {
			success += labtest.Must(in.ReadString('\n'))(t)
		}
		refused := answer(t, tunnel, lab.RefusingAddress+":7")
		labtest.Check(t, tunnel.StopAgent())
		for i, got := range []string{success, refused, answer(t, tunnel, "127.77.1.1:7")} {
			if t.Logf("%q", got); !regexp.MustCompile("^" + want[i] + "$").MatchString(got) {
				t.Errorf("want %s", want[i])
			}
		}
		if tunnel.EarlyOK != (version == labtest.EarlyOK) {
			t.Errorf("EarlyOK is %t", tunnel.EarlyOK)
		}
	})
}

func TestEitherKindOfAgentSeesTheSameNetwork(t *testing.T) {
	for _, version := range []string{labtest.BuiltIn, labtest.EarlyOK} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			l, tunnel := start(t, lab.Binaries{Agent: labtest.Konnectivity(t, version).Agent})
			if got := answer(t, tunnel, "127.0.0.1:99999"); !strings.Contains(got, "address 99999: invalid port") {
				t.Errorf("port 99999: %q", got)
			}
			stranger := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
			defer stranger.Close()
			targets := map[string]string{
				stranger.Addr().String():      "connection refused", // it listens, but is no part of the lab
				"a." + lab.ClusterZone + ":7": "no such host",
				lab.SilentAddress + ":7":      "i/o timeout",
			}
			for target, want := range targets {
				began := time.Now()
				if got := answer(t, tunnel, target); !strings.Contains(got, want) || want == "i/o timeout" && time.Since(began) < 4*time.Second {
					t.Errorf("%s: %q after %s", target, got, time.Since(began))
				}
				if _, ok := l.Journal.Await(lab.AgentDial, target, 5*time.Second); !ok {
					t.Errorf("%s is not in the journal", target)
				}
			}
			if dials := l.Journal.Find(lab.AgentDial, ""); len(dials) != len(targets) {
				t.Errorf("the journal has %q", dials)
			}
		})
	}
}

func TestRelayAnswersNothingForAFrozenAgent(t *testing.T) {
	_, tunnel := start(t, lab.Binaries{Agent: labtest.Konnectivity(t, labtest.EarlyOK).Agent})
	tunnel.Agent().Signal(syscall.SIGSTOP)
	time.Sleep(100 * time.Millisecond) // for every thread to stop
	conn := connect(t, tunnel, "a."+lab.MissingZone+":7")
	_ = conn.SetReadDeadline(time.Now().Add(300 * time.Millisecond))
	if got, err := io.ReadAll(conn); len(got) > 0 || !os.IsTimeout(err) {
		t.Errorf("while frozen: %q, %v", got, err)
	}
	tunnel.Agent().Signal(syscall.SIGCONT)
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	if got, err := io.ReadAll(conn); !strings.Contains(string(got), "no such host") {
		t.Errorf("afterwards: %q, %v", got, err)
	}
}

func TestRelayKeepsBackPressure(t *testing.T) {
	const size = 256 << 20 // far beyond every window and socket buffer on the way
	l, tunnel := start(t, labtest.Konnectivity(t, labtest.EarlyOK))
	up := greeted(t, tunnel)
	down := greeted(t, tunnel)
	labtest.Must(fmt.Fprintln(down, "source unread", size))(t)
	if _, done := l.Journal.Await(lab.Departure, "unread", 4*time.Second); done {
		t.Error("the origin sent everything to a client that read nothing")
	}
	tunnel.Agent().Signal(syscall.SIGSTOP)
	_ = up.SetWriteDeadline(time.Now().Add(3 * time.Second))
	if n, err := io.Copy(up, lab.Pattern(size)); !os.IsTimeout(err) || n > 64<<20 {
		t.Errorf("a frozen agent took %d bytes, then: %v", n, err)
	}
}

func TestRelayPassesEitherDeathOn(t *testing.T) {
	l, tunnel := start(t, labtest.Konnectivity(t, labtest.EarlyOK))
	conn := greeted(t, tunnel)
	labtest.Check(t, tunnel.StopAgent())
	if _, err := io.ReadAll(conn); os.IsTimeout(err) {
		t.Error("the client's stream outlived the agent")
	}
	labtest.Check(t, tunnel.StartAgent())
	conn = greeted(t, tunnel)
	labtest.Must(io.WriteString(conn, "echo held\n"))(t)
	l.Journal.Await(lab.Arrival, "held", 5*time.Second)
	tunnel.StopServer()
	if _, ended := l.Journal.Await(lab.Departure, "held", 5*time.Second); !ended {
		t.Error("the origin's connection outlived the server")
	}
	labtest.Check(t, tunnel.StartServer())
	greeted(t, tunnel)
}

func TestBinaryWithFewerFlagsAndNoVersion(t *testing.T) {
	binaries := labtest.Konnectivity(t, labtest.EarlyOK)
	script := fmt.Sprintf(`#!/bin/sh
case "$*" in
--help) '%s' --help | grep -v sync-interval-cap ;;
*--sync-interval-cap*) echo unknown flag >&2; exit 1 ;;
*) exec '%[1]s' "$@" ;;
esac
`, binaries.Agent)
	binaries.Agent = filepath.Join(t.TempDir(), "agent")
	labtest.Check(t, os.WriteFile(binaries.Agent, []byte(script), 0o700))
	_, tunnel := start(t, binaries)
	greeted(t, tunnel)
	got := labtest.Must(binaries.Versions())(t).String()
	if !regexp.MustCompile(`^Konnectivity server v0.30.3, agent unknown \(SHA-256 \w{12}\) \(relayed\)$`).MatchString(got) {
		t.Errorf("got %s", got)
	}
}
