package load

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
)

// The units.
const (
	milliseconds       = "ms"
	seconds            = "s"
	perSecond          = "/s"
	megabytesPerSecond = "MB/s"
	kilobytes          = "KB"
	megabytes          = "MB"
	count              = ""
)

// maxOperations bounds a timed loop, and keeps it within the ephemeral ports.
const maxOperations = 20000

type scenario struct {
	name    string
	service lab.Service
	port    string
	front   client.Front
	// tunnelOnly is for what no other route carries, needsProcess for what Bare has not.
	tunnelOnly, needsProcess bool
	run                      func(trial) ([]figure, error)
	// own is set in place of run for one that starts its own tunnel.
	own func(contender, Options) ([]figure, error)
}

var scenarios = []scenario{
	{name: "sparse", service: lab.Raw, port: "6443", front: client.Connect, run: func(t trial) ([]figure, error) { return t.latency(100) }},
	{name: "rate", service: lab.Raw, port: "6443", front: client.Connect, run: func(t trial) ([]figure, error) { return t.latency(t.Rate) }},
	{name: "connections", service: lab.Raw, port: "6443", front: client.Connect, run: func(t trial) ([]figure, error) {
		return t.throughput("connections", "connection", func() (func() error, func()) { return t.echoOnce, func() {} })
	}},
	{name: "requests", service: lab.HTTP, port: "80", front: client.Forward, run: func(t trial) ([]figure, error) {
		return t.throughput("requests", "request", t.keptRequests)
	}},
	{name: "ldap", service: lab.LDAP, port: "389", front: client.SOCKS5, tunnelOnly: true, run: func(t trial) ([]figure, error) {
		return t.throughput("binds", "bind", func() (func() error, func()) { return t.bindOnce, func() {} })
	}},
	{name: "download", service: lab.Raw, port: "6443", front: client.Connect, run: func(t trial) ([]figure, error) { return t.bulk(download) }},
	{name: "upload", service: lab.Raw, port: "6443", front: client.Connect, run: func(t trial) ([]figure, error) { return t.bulk(upload) }},
	{name: "chatty", service: lab.Raw, port: "6443", front: client.Connect, run: trial.chatty},
	{name: "neighbour", service: lab.Raw, port: "6443", front: client.Connect, tunnelOnly: true, run: trial.neighbour},
	{name: "idle", service: lab.Raw, port: "6443", front: client.Connect, needsProcess: true, run: trial.idle},
	{name: "footprint", service: lab.Raw, port: "6443", front: client.Connect, needsProcess: true, run: trial.footprint},
	{name: Restarts, front: client.Connect, tunnelOnly: true, needsProcess: true, own: contender.restarts},
	{name: FullLink, front: client.Connect, tunnelOnly: true, needsProcess: true, own: contender.fullLink},
	{name: RoundTrips, front: client.Connect, tunnelOnly: true, needsProcess: true, own: contender.roundTrips},
}

// Long lists the scenarios that are run only if they are asked for.
var Long = []string{RoundTrips, Restarts, FullLink}

// Scenarios lists the scenarios' names.
func Scenarios() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// echo opens a stream and has it answer. The answer is the way that it came,
// so that no figure is ever of the wrong route.
func (t trial) echo() (conn net.Conn, connected time.Time, err error) {
	if conn, err = t.dial(); err != nil {
		return nil, connected, err
	}
	connected = time.Now()
	if err := client.Exchange(conn, "way\n", string(t.route)+"\n"); err != nil {
		_ = conn.Close()
		return nil, connected, err
	}
	return conn, connected, nil
}

func (t trial) echoOnce() error {
	conn, _, err := t.echo()
	if err != nil {
		return err
	}
	return conn.Close()
}

func (t trial) bindOnce() error {
	conn, err := t.dial()
	if err != nil {
		return err
	}
	return client.Visit{Protocol: client.LDAP}.On(conn)
}

// keptRequests returns one client's request, on a connection that it keeps.
func (t trial) keptRequests() (request func() error, stop func()) {
	conn, err := t.dial()
	if err != nil {
		return func() error { return err }, func() {}
	}
	_ = conn.SetDeadline(time.Now().Add(t.Duration + client.Timeout))
	in, uri := bufio.NewReader(conn), "/"
	if t.forward {
		uri = "http://" + t.target + "/"
	}
	return func() error {
		if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", uri, t.target); err != nil {
			return err
		}
		resp, err := http.ReadResponse(in, nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); string(body) != "reached by "+string(t.route)+"\n" {
			return fmt.Errorf("%s: %.80q", resp.Status, body)
		}
		return nil
	}, func() { _ = conn.Close() }
}

// warmUp fills caches and sessions, or stands for light use.
func warmUp(operation func() error) error {
	for range 10 {
		if err := operation(); err != nil {
			return err
		}
	}
	return nil
}

// usage is zero for Bare, and where the system does not tell.
func (t trial) usage() (u process.Usage) {
	if t.process != nil {
		u, _ = t.process.Usage()
	}
	return u
}

// cost adds the proxy's CPU time since before, divided by n, and its memory.
func (t trial) cost(figures []figure, before process.Usage, metric, unit string, n float64) []figure {
	now := t.usage()
	if now.Resident == 0 {
		return figures
	}
	return append(figures, figure{metric, unit, (now.CPU - before.CPU).Seconds() / n}, figure{"resident memory", megabytes, float64(now.Resident) / 1e6})
}

// firstError keeps one of many goroutines' errors.
type firstError struct{ err atomic.Pointer[error] }

func (f *firstError) note(err error) {
	if err != nil {
		f.err.CompareAndSwap(nil, &err)
	}
}

func (f *firstError) get() error { return *cmp.Or(f.err.Load(), new(error)) }

// latency opens connections on a schedule, whether or not earlier ones are
// done. One that starts late is timed from a tick after it was due: a queue
// counts against the contender, but the coarseness of this process's sleep does not.
func (t trial) latency(rate int) ([]figure, error) {
	if err := warmUp(t.echoOnce); err != nil {
		return nil, err
	}
	time.Sleep(20 * time.Millisecond)
	n := max(1, min(int(t.Duration.Seconds()*float64(rate)), maxOperations))
	connects, totals := make([]float64, n), make([]float64, n)
	var failed firstError
	var wg sync.WaitGroup
	before, start := t.usage(), time.Now()
	for i := 0; i < n && failed.get() == nil; i++ {
		due := start.Add(time.Duration(i) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		wg.Go(func() {
			const sleepGrain = 2 * time.Millisecond
			began := due.Add(min(time.Since(due), sleepGrain))
			conn, connected, err := t.echo()
			connects[i], totals[i] = connected.Sub(began).Seconds()*1000, time.Since(began).Seconds()*1000
			if failed.note(err); err == nil {
				_ = conn.Close()
			}
		})
	}
	wg.Wait()
	figures := []figure{{"connected p50", milliseconds, percentile(connects, 50)}}
	for _, p := range []float64{50, 90, 99, 99.9} {
		if float64(n)*(100-p) >= 99 || p == 50 { // or no sample lies beyond it
			figures = append(figures, figure{fmt.Sprint("first byte p", p), milliseconds, percentile(totals, p)})
		}
	}
	return t.cost(figures, before, "CPU per connection", milliseconds, float64(n)/1000), failed.get()
}

// percentile is by nearest rank.
func percentile(values []float64, p float64) float64 {
	slices.Sort(values)
	return values[max(0, int(float64(len(values))*p/100+0.999)-1)]
}

// throughput has each client repeat its operation as fast as it can.
func (t trial) throughput(plural, singular string, newClient func() (operation func() error, stop func())) ([]figure, error) {
	operation, stop := newClient()
	err := warmUp(operation)
	if stop(); err != nil {
		return nil, err
	}
	var done atomic.Int64
	var failed firstError
	var wg sync.WaitGroup
	before, start := t.usage(), time.Now()
	for range t.Clients {
		wg.Go(func() {
			operation, stop := newClient()
			defer stop()
			for time.Since(start) < t.Duration && done.Load() < maxOperations && failed.get() == nil {
				failed.note(operation())
				done.Add(1)
			}
		})
	}
	wg.Wait()
	n := float64(done.Load())
	return t.cost([]figure{{plural, perSecond, n / time.Since(start).Seconds()}}, before, "CPU per "+singular, milliseconds, n/1000), failed.get()
}

// bulkSize is one transfer. Transfers follow each other until the time is up.
const bulkSize = 64 << 20

var bulkChecksum = sync.OnceValue(func() string { return lab.Checksum(lab.Pattern(bulkSize)) })

func download(conn net.Conn) error {
	if _, err := fmt.Fprintln(conn, "source -", bulkSize); err != nil {
		return err
	}
	if got := lab.Checksum(io.LimitReader(conn, bulkSize)); got != bulkChecksum() {
		return errors.New("the download was " + got)
	}
	return nil
}

func upload(conn net.Conn) error {
	if _, err := io.Copy(conn, io.MultiReader(strings.NewReader(fmt.Sprintln("sink -", bulkSize)), lab.Pattern(bulkSize))); err != nil {
		return err
	}
	return client.Exchange(conn, "", bulkChecksum())
}

func (t trial) bulk(transfer func(net.Conn) error) ([]figure, error) {
	bulkChecksum()
	if err := t.echoOnce(); err != nil {
		return nil, err
	}
	once := func() error {
		conn, err := t.dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
		return transfer(conn)
	}
	// The agent's connection has opened its windows in earlier turns, but a gateway's is new in each.
	if t.RTT > 0 {
		if err := once(); err != nil {
			return nil, err
		}
	}
	const maxTransfers = 256
	var moved float64
	serverBefore, _ := t.server.Usage() // zero where the system does not tell
	before, start := t.usage(), time.Now()
	for i := 0; i == 0 || i < maxTransfers && time.Since(start) < t.Duration; i++ {
		if err := once(); err != nil {
			return nil, err
		}
		moved += bulkSize
	}
	figures := []figure{{"throughput", megabytesPerSecond, moved / 1e6 / time.Since(start).Seconds()}}
	if server, err := t.server.Usage(); err == nil && usesTunnel(t.route) {
		figures = append(figures, figure{"the server's CPU per GB", seconds, (server.CPU - serverBefore.CPU).Seconds() / (moved / 1e9)})
	}
	return t.cost(figures, before, "CPU per GB", seconds, moved/1e9), nil
}
