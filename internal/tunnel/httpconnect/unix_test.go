package httpconnect

import (
	"io"
	"net"
	"testing"

	"github.com/kegress/kegress/internal/base/sock"
)

// Unlike TCP, a Unix socket draws no reset for it.
func TestAWriteAfterTheServersCloseIsUnread(t *testing.T) {
	l, err := net.Listen("unix", t.TempDir()+"/s")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	conn, err := net.Dial("unix", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	server, _ := l.Accept()
	_ = server.Close()
	s := &earlyStream{stream: &stream{Prefixed: sock.Prefixed{Conn: conn}}}
	if _, err := conn.Read(make([]byte, 1)); err != io.EOF || s.WasReset() { //nolint:errorlint // it is never wrapped
		t.Fatal("an orderly close gave", err)
	}
	if _, _ = io.WriteString(s, "bind"); !s.WasReset() {
		t.Error("the bind counts as delivered")
	}
}
