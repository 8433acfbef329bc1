package load

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// FullLink names the scenario in which downloads fill a slow link between agent and server.
const FullLink = "full-link"

const (
	linkBandwidth = 50_000_000 / 8
	linkDownloads = 100
	linkLogins    = 20
)

// byteCounter is the end of many downloads.
type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

func (c contender) fullLink(o Options) ([]figure, error) {
	return c.onOwnTunnel(o, lab.TunnelOptions{Bandwidth: linkBandwidth}, func(_ *lab.Tunnel, running *subject.Running) ([]figure, error) {
		front := c.front(scenario{front: client.Connect})
		var downloaded byteCounter
		var cut firstError
		var downloads sync.WaitGroup
		defer downloads.Wait()
		begin := make(chan struct{})
		start := sync.OnceFunc(func() { close(begin) })
		defer start()
		for range linkDownloads {
			conn, err := client.Open(front, running.Endpoints[front].Address, "registry."+lab.ClusterZone+":6443")
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
			downloads.Go(func() {
				<-begin
				_, _ = fmt.Fprintln(conn, "source -", int64(1)<<40) // the read tells
				_, err := io.Copy(&downloaded, conn)
				cut.note(fmt.Errorf("a download has ended: %w", cmp.Or(err, io.EOF)))
			})
		}
		start()
		time.Sleep(2 * time.Second) // for the queues on the way to fill
		before, began := downloaded.Load(), time.Now()
		times, failed := c.timeLogins(running, o)
		return []figure{
			{"logins failed", count, float64(failed)},
			{"login p50", seconds, percentile(times, 50)},
			{"slowest login", seconds, percentile(times, 100)},
			{"all downloads", megabytesPerSecond, float64(downloaded.Load()-before) / 1e6 / time.Since(began).Seconds()},
		}, cut.get()
	})
}

func (c contender) timeLogins(running *subject.Running, o Options) (times []float64, failed int64) {
	times = make([]float64, linkLogins)
	var failures atomic.Int64
	var wg sync.WaitGroup
	for i := range times {
		wg.Go(func() {
			start := time.Now()
			if err := c.logIn(running, loginKinds[0], i); err != nil {
				o.LoginFailed(c.name, err)
				failures.Add(1)
			}
			times[i] = time.Since(start).Seconds()
		})
		time.Sleep(200 * time.Millisecond)
	}
	wg.Wait()
	return times, failures.Load()
}
