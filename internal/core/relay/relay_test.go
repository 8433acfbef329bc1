package relay

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// halfPipe is a pipe whose reading side can see EOF while writes go on, as
// after a FIN. Pipes let these tests run on synctest's clock.
type halfPipe struct {
	net.Conn
	in *io.PipeReader
}

func (p halfPipe) Read(b []byte) (int, error) { return p.in.Read(b) }

type ending chan error

func (ending) Sent([]byte)       {}
func (ending) Received(int)      {}
func (e ending) Ended(err error) { e <- err }

func TestHowLongAFINIsHeld(t *testing.T) {
	type step struct {
		who   string // "client", "tls", "far" or "fin"
		after time.Duration
	}
	for name, c := range map[string]struct {
		steps []step
		want  time.Duration // from the last step to the close
	}{
		"the client spoke last":     {[]step{{"far", 0}, {"client", 0}, {"fin", 0}}, awaitReply},
		"the far end spoke last":    {[]step{{"client", 0}, {"far", 0}, {"fin", 0}}, tick},
		"a TLS server sent tickets": {[]step{{"tls", 0}, {"fin", 0}, {"far", 0}}, awaitReply},
		"nobody spoke":              {[]step{{"fin", 0}}, awaitMore},
		"a reply is in motion":      {[]step{{"client", 0}, {"fin", 0}, {"far", 20 * time.Second}, {"far", 2 * time.Second}, {"far", 2 * time.Second}}, awaitMore},
	} {
		synctest.Test(t, func(t *testing.T) {
			toClient, clientEnd := net.Pipe()
			in, fromClient := io.Pipe()
			far, farEnd := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, clientEnd) }()
			go func() { _, _ = io.Copy(io.Discard, farEnd) }()
			ended := make(ending, 1)
			Start(NewClient(halfPipe{toClient, in}, time.Minute), far, ended)
			for _, s := range c.steps {
				time.Sleep(s.after)
				var err error
				switch s.who {
				case "client":
					_, err = fromClient.Write([]byte("?"))
				case "tls":
					_, err = fromClient.Write([]byte{22, 3, 1})
				case "far":
					_, err = farEnd.Write([]byte("!"))
				default:
					err = fromClient.Close()
				}
				if err != nil {
					t.Fatalf("%s: %v at %v", name, err, s)
				}
				synctest.Wait()
			}
			start := time.Now()
			if err, took := <-ended, time.Since(start); err != nil || took < c.want || took > c.want+tick {
				t.Errorf("%s: ended after %s with %v; want %s", name, took, err, c.want)
			}
		})
	}
}
