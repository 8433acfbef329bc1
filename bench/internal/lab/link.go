package lab

import (
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// StartLink starts a TCP relay that deals its connections out to backends in
// turn, as a Service does, and delays each direction by half of rtt.
func (l *Lab) StartLink(rtt time.Duration, backends ...string) (*Server, error) {
	var turn atomic.Uint64
	return l.listen("", eachConn(func(near net.Conn) {
		far, err := net.DialTimeout("tcp", backends[(turn.Add(1)-1)%uint64(len(backends))], time.Second)
		if err != nil {
			return
		}
		go delay(far, near, rtt/2)
		delay(near, far, rtt/2)
	}))
}

// delay copies src to dst, each piece after d, and then closes dst.
func delay(dst, src net.Conn, d time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan piece, 1024)
	go func() {
		defer close(inFlight)
		for buf := make([]byte, 32<<10); ; {
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			inFlight <- piece{slices.Clone(buf[:n]), time.Now().Add(d)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		if _, err := dst.Write(p.data); err != nil {
			_ = src.Close()
		}
	}
	_ = dst.Close()
}
