package lab

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
)

// Greeting is what the Greeter says first.
const Greeting = "220 lab ready\r\n"

func (l *Lab) origin(service Service, way Way) func(net.Listener) {
	web := eachRequest(l.webHandler(way))
	directory := eachConn(func(conn net.Conn) { l.serveLDAP(conn, way) })
	switch service {
	case HTTP:
		return web
	case HTTPS:
		return l.withTLS(web)
	case LDAP:
		return directory
	case LDAPS:
		return l.withTLS(directory)
	}
	return eachConn(func(conn net.Conn) {
		if service == Greeter {
			_, _ = io.WriteString(conn, Greeting)
		}
		l.serveRaw(conn, way)
	})
}

// serveRaw obeys one line, "COMMAND TOKEN N":
//
//	echo    send the line back, and all that follows
//	way     say which way the stream came, then echo
//	source  send N bytes of Pattern and close
//	sink    read N bytes, answer their Checksum and close
//	late    wait N ms, send the line back and close
//	drip    send the line back five times, N ms apart, and close
//	pause   wait N ms, read to the EOF, answer the Checksum and close
//	listen  half-close, and read to the EOF
//	reset   send the line back, and reset
func (l *Lab) serveRaw(conn net.Conn, way Way) {
	in := bufio.NewReaderSize(conn, 256)
	first, err := in.ReadSlice('\n')
	if err != nil {
		return
	}
	line := string(first)
	var command, token string
	var n int64
	_, _ = fmt.Sscan(line, &command, &token, &n) // N is optional
	l.Journal.add(Event{Kind: Arrival, Subject: token, Way: way, Detail: command})
	var sum string
	switch command {
	case "way":
		line = string(way) + "\n"
		fallthrough
	case "echo":
		_, _ = io.WriteString(conn, line)
		if _, err := in.Peek(1); err == nil { // an idle stream gets no buffer
			_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{in})
		}
	case "source":
		_, _ = io.Copy(conn, Pattern(n))
	case "sink":
		sum = Checksum(io.LimitReader(in, n))
		fmt.Fprintln(conn, sum)
	case "pause":
		time.Sleep(time.Duration(n) * time.Millisecond)
		sum = Checksum(in)
		fmt.Fprintln(conn, sum)
	case "listen":
		sock.CloseWrite(conn)
		sum = Checksum(in)
	case "reset":
		_, _ = io.WriteString(conn, line)
		resetOnClose(conn)
	case "late":
		time.Sleep(time.Duration(n) * time.Millisecond)
		_, _ = io.WriteString(conn, line)
	case "drip":
		for range 5 {
			time.Sleep(time.Duration(n) * time.Millisecond)
			_, _ = io.WriteString(conn, line)
		}
	}
	l.Journal.add(Event{Kind: Departure, Subject: token, Way: way, Detail: sum})
}

// block has a prime length, so that a lost or repeated buffer shifts the pattern.
var block = func() []byte {
	b := make([]byte, 65521)
	for i := range b {
		b[i] = byte(i*i>>7 + i)
	}
	return b
}()

type pattern struct{ offset int }

func (p *pattern) Read(b []byte) (int, error) {
	n := copy(b, block[p.offset:])
	p.offset = (p.offset + n) % len(block)
	return n, nil
}

// Pattern returns n bytes that are the same each time.
func Pattern(n int64) io.Reader { return io.LimitReader(new(pattern), n) }

// Checksum reads r to its end or first error, and describes what it got.
func Checksum(r io.Reader) string {
	sum := crc32.NewIEEE()
	n, _ := io.Copy(sum, r)
	return fmt.Sprintf("%d bytes, CRC %08x", n, sum.Sum32())
}
