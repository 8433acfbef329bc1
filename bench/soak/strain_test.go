//go:build soak

package soak

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/subject"
)

// bulk is uploads and downloads that go on until they are aborted.
type bulk struct {
	conns []*net.TCPConn
	wg    sync.WaitGroup
}

// start gives the raw origin a command, and runs carry on the stream.
func (b *bulk) start(proxy, command string, carry func(*net.TCPConn)) error {
	conn, err := client.Open(client.SOCKS5, proxy, "bulk.corp.test:7")
	if err != nil {
		return err
	}
	b.conns = append(b.conns, conn)
	_ = conn.SetLinger(0)
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err = fmt.Fprintln(conn, command, "-", int64(1)<<40); err == nil {
		b.wg.Go(func() { carry(conn) })
	}
	return err
}

func (b *bulk) upload(proxy string, pause time.Duration) error {
	return b.start(proxy, "sink", func(conn *net.TCPConn) {
		var err error
		for piece := make([]byte, 64<<10); err == nil; time.Sleep(pause) {
			_, err = conn.Write(piece)
		}
	})
}

// download is aborted once it has read so many bytes.
func (b *bulk) download(proxy string, bytes int64) error {
	return b.start(proxy, "source", func(conn *net.TCPConn) {
		_, _ = io.CopyN(io.Discard, conn, bytes)
		_ = conn.Close()
	})
}

func (b *bulk) abort() error {
	for _, conn := range b.conns {
		_ = conn.Close()
	}
	b.wg.Wait()
	b.conns = nil
	return nil
}

// strains are the patterns that can deadlock a server with its agent.
func (s *soak) strains(kegress subject.Subject, place subject.Place) []fault {
	b, proxy := new(bulk), s.proxy.Address
	s.Cleanup(func() { _ = b.abort() })
	// The uploads go on until kegress has closed the aborted downloads.
	outlast := func() error {
		time.Sleep(2 * time.Second)
		return b.abort()
	}
	var second subject.Endpoint
	return []fault{
		{"aborted downloads", func() error {
			return errors.Join(b.upload(proxy, 0), b.download(proxy, 1e6), b.download(proxy, 5e6), b.download(proxy, 20e6))
		}, outlast},
		{"paused reader", func() error {
			return errors.Join(b.upload(proxy, 30*time.Millisecond), b.download(proxy, 5e6), b.start(proxy, "source", func(*net.TCPConn) {}))
		}, outlast},
		{"busy sidecar that stops", func() error {
			running, err := kegress.Start(place, subject.Settings{Flags: "--shutdown-delay=0s --drain-timeout=0s"})
			if err != nil {
				return err
			}
			s.Cleanup(running.Stop)
			second = running.Endpoints[client.SOCKS5]
			return errors.Join(b.upload(second.Address, 0), b.download(second.Address, 1<<40))
		}, func() error {
			if second.Process.Signal(syscall.SIGTERM); !second.Process.Exited(15 * time.Second) {
				return errors.New("SIGTERM did not end the second sidecar")
			}
			return b.abort()
		}},
	}
}
