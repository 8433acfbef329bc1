package relay

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

// socketPair returns both ends of a TCP connection.
func socketPair(t *testing.T) (ours, theirs net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ours, err = (&net.Dialer{Control: sock.PrepareDial}).Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	theirs, err = listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(ours.Close(), theirs.Close()) })
	_ = theirs.SetDeadline(time.Now().Add(time.Minute))
	return ours, theirs
}

// ended is an Observer that passes on a stream's end.
type ended chan *fault.Error

func (ended) Sent([]byte)                  {}
func (ended) Received(int)                 {}
func (e ended) Ended(failure *fault.Error) { e <- failure }

func TestSocketsGrowOnlyByWhatIsLent(t *testing.T) {
	const size = 64 << 20
	for _, lendable := range []int64{0, 1 << 30} {
		budget := memory.NewBudget(memory.SidecarStream)
		budget.SetLimit(64 << 20)
		budget.Sockets.Resize(lendable)
		place, _ := budget.Admit()
		accepted, client := socketPair(t)
		far, target := socketPair(t)
		end := make(ended, 1)
		Start(NewClient(accepted, place, 0), path.NewConn(far, direct), end)
		go func() { _, _ = target.Write(make([]byte, size)) }()
		if _, err := io.CopyN(io.Discard, client, size); err != nil {
			t.Fatal(err)
		}
		has, lent := int64(sock.ReceiveBuffer(far)), budget.Sockets.Lent()
		if has > memory.ReceiveBuffer+lent || (has > memory.ReceiveBuffer) != (lendable > 0) {
			t.Errorf("with %d bytes to lend, the socket has %d, and %d were lent", lendable, has, lent)
		}
		_ = errors.Join(client.Close(), target.Close())
		<-end
		place.Release()
		if budget.Sockets.Lent()+budget.Buffers.Lent() != 0 {
			t.Errorf("%d and %d bytes were not returned", budget.Sockets.Lent(), budget.Buffers.Lent())
		}
	}
}

// On a busy node, a sender can fill a socket between a read that has grown it and the next thing that kegress does.
func TestNoReadGrowsASocketBeyondWhatCouldBeLent(t *testing.T) {
	budget := memory.NewBudget(memory.SidecarStream)
	budget.SetLimit(160 << 20)
	place, _ := budget.Admit()
	accepted, client := socketPair(t)
	far, target := socketPair(t)
	c := NewClient(accepted, place, 0)
	go func() { _, _ = io.Copy(io.Discard, target) }()
	go func() { _, _ = client.Write(make([]byte, 2<<20)) }()
	for read := 0; read < 2<<20; {
		buf := make([]byte, c.SendRoom(far))
		n, err := accepted.Read(buf)
		if err != nil {
			t.Fatal(err)
		}
		read += n
		if has := sock.ReceiveBuffer(accepted); has > memory.ReceiveBuffer {
			t.Fatalf("after %d bytes the socket may hold %d, and nothing was lent", read, has)
		}
		if _, err := c.Send(far, buf[:n]); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryByteComesBeforeAReset(t *testing.T) {
	accepted, client := socketPair(t)
	far, target := pipe.New()
	// More than the client's socket takes, and less than that and kegress's do.
	const size = 200 << 10
	sock.FixReceiveBuffer(client, 64<<10)
	sock.Control(accepted, func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 2*size) })
	end := make(ended, 1)
	Start(NewClient(accepted, nil, 0), path.NewConn(far, direct), end)
	if _, err := target.Write(make([]byte, size)); err != nil {
		t.Fatal(err)
	}
	target.Reset()
	time.Sleep(200 * time.Millisecond)
	n, err := io.Copy(io.Discard, client)
	if failure := <-end; n != size || !errors.Is(err, syscall.ECONNRESET) || failure == nil {
		t.Errorf("the client got %d bytes and %v, and the record %v", n, err, failure)
	}
}
