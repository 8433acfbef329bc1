package relay

import (
	"io"
	"net"
	"path/filepath"
	"testing"

	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
)

func TestOnlyAGoodbyeMayMeetAClosedUnixClient(t *testing.T) {
	const hello = "\x16\x03\x01"
	for _, c := range []struct {
		first  string
		reply  int
		wantOK bool
	}{{hello, LastWords, true}, {hello, LastWords + 1, false}, {"GET", 1, false}} {
		listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
		if err != nil {
			t.Fatal(err)
		}
		client, err := net.Dial("unix", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		accepted, err := listener.Accept()
		if _ = listener.Close(); err != nil {
			t.Fatal(err)
		}
		s := &stream{ended: make(chan *fault.Error, 1)}
		far, dialled := pipe.New()
		Start(NewClient(accepted, nil, stall), path.NewConn(dialled, direct), s)
		_, _ = io.WriteString(client, c.first)
		_ = client.Close()
		_, _ = io.ReadAll(far)
		_, _ = far.Write(make([]byte, c.reply))
		_ = far.Close()
		if failure := <-s.ended; (failure == nil) != c.wantOK {
			t.Errorf("%q, then %d bytes: %v", c.first, c.reply, failure)
		}
	}
}
