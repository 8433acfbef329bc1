package load

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// memoryReturnTime is long enough for a process that returns memory after a burst to have done so.
const memoryReturnTime = 5 * time.Second

var errTooSlow = errors.New("opening the connections took over five minutes")

// idle holds connections that have each carried one exchange.
func (t trial) idle() ([]figure, error) {
	if err := warmUp(t.echoOnce); err != nil {
		return nil, err
	}
	before := t.usage()
	conns := make([]net.Conn, t.Idle)
	closeAll := sync.OnceFunc(func() {
		for _, conn := range conns {
			if conn != nil {
				_ = conn.Close()
			}
		}
	})
	defer closeAll()
	var next atomic.Int64
	var failed firstError
	var wg sync.WaitGroup
	giveUp := time.Now().Add(5 * time.Minute)
	for range t.Clients {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(t.Idle) && failed.get() == nil; i = next.Add(1) - 1 {
				var err error
				if conns[i], _, err = t.echo(); err == nil && time.Now().After(giveUp) {
					err = errTooSlow
				}
				failed.note(err)
			}
		})
	}
	if wg.Wait(); failed.get() != nil || before.Resident == 0 {
		return nil, failed.get()
	}
	time.Sleep(time.Second)
	held := t.usage()
	brief := t
	brief.Duration = time.Second
	latency, err := brief.latency(100)
	if err != nil {
		return nil, err
	}
	closeAll()
	time.Sleep(memoryReturnTime)
	return []figure{
		{"memory per connection", kilobytes, float64(held.Resident-before.Resident) / 1e3 / float64(t.Idle)},
		latency[1], // the median to the first byte, with all those open
		{"private memory afterwards", megabytes, float64(t.usage().Private) / 1e6},
	}, nil
}

// footprint is the process after light use, and what it does when left alone.
func (t trial) footprint() ([]figure, error) {
	if err := warmUp(t.echoOnce); err != nil {
		return nil, err
	}
	time.Sleep(time.Second)
	used := t.usage()
	if used.Resident == 0 {
		return nil, nil
	}
	time.Sleep(t.Duration)
	figures := []figure{
		{"resident memory", megabytes, float64(used.Resident) / 1e6},
		{"private memory", megabytes, float64(used.Private) / 1e6},
		{"CPU per idle second", milliseconds, (t.usage().CPU - used.CPU).Seconds() * 1000 / t.Duration.Seconds()},
	}
	var most int64 // of the one that was used
	for _, p := range t.gateways {
		gateway, err := p.Usage()
		if err != nil {
			return nil, err
		}
		most = max(most, gateway.Resident)
	}
	if most > 0 {
		figures = append(figures, figure{"the gateway's resident memory", megabytes, float64(most) / 1e6})
	}
	return figures, nil
}
