package load

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
)

// slowRate is how many bytes a second a slow client reads.
const slowRate = 1_000_000

// readSlowly asks a raw origin on conn for more than it will ever read, and
// reads at slowRate until ctx ends. It returns an error if the stream does.
func readSlowly(ctx context.Context, conn net.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Minute))
	_, err := fmt.Fprintln(conn, "source -", 1000*slowRate)
	const step = 10 * time.Millisecond
	for due := time.Now(); err == nil; due = due.Add(step) {
		time.Sleep(time.Until(due))
		_, err = io.CopyN(io.Discard, conn, int64(slowRate*step/time.Second))
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("the slow download: %w", err)
}

// neighbour times an open stream's round trips, alone and then beside a slow download.
func (t trial) neighbour() ([]figure, error) {
	conn, _, err := t.echo()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	alone, err := t.roundTrips(conn)
	if err != nil {
		return nil, err
	}
	slow, err := t.dial()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- readSlowly(ctx, slow) }()
	time.Sleep(time.Second) // for the buffers on the way to fill
	beside, err := t.roundTrips(conn)
	stop()
	if err = cmp.Or(err, <-ended); err != nil {
		return nil, err
	}
	return []figure{
		{"unloaded round trip p99", milliseconds, percentile(alone, 99)},
		{"round trip p50", milliseconds, percentile(beside, 50)},
		{"round trip p99", milliseconds, percentile(beside, 99)},
	}, nil
}

func (t trial) roundTrips(conn net.Conn) (millis []float64, err error) {
	for start := time.Now(); err == nil && (millis == nil || time.Since(start) < t.Duration); time.Sleep(2 * time.Millisecond) {
		sent := time.Now()
		_ = conn.SetDeadline(sent.Add(client.Timeout))
		err = client.Exchange(conn, "ping", "ping")
		millis = append(millis, time.Since(sent).Seconds()*1000)
	}
	return millis, err
}

// chatty times a download beside 20 streams that have moved a request's worth, and send a few bytes twice a second.
func (t trial) chatty() ([]figure, error) {
	ctx, stop := context.WithCancel(context.Background())
	var failed firstError
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for range 20 {
		conn, _, err := t.echo()
		if err != nil {
			return nil, err
		}
		wg.Go(func() {
			defer conn.Close()
			for text := strings.Repeat("x", 4000); ctx.Err() == nil; text = "ping" {
				_ = conn.SetDeadline(time.Now().Add(client.Timeout))
				failed.note(client.Exchange(conn, text, text))
				time.Sleep(time.Second / 2)
			}
		})
	}
	figures, err := t.bulk(download)
	return figures, cmp.Or(err, failed.get())
}
