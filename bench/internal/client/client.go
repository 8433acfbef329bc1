// Package client is the other side of a proxy under test. It reads no byte
// beyond a handshake, so what follows is exactly what the proxy sent.
package client

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/go-ldap/ldap/v3"

	"github.com/kegress/kegress/bench/internal/lab"
)

// Front is a protocol for asking a proxy.
type Front string

// The fronts.
const (
	SOCKS5  Front = "socks5"
	Connect Front = "connect"
	Forward Front = "http" // plain requests in absolute form
)

// Fronts lists them all.
var Fronts = []Front{SOCKS5, Connect, Forward}

// Timeout bounds a connection's whole life, unless its user moves the deadline.
const Timeout = 15 * time.Second

// Refusal is a proxy's answer that it will not or cannot.
type Refusal struct {
	// Code is an HTTP status or a SOCKS5 reply code.
	Code   int
	Reason string
}

func (r *Refusal) Error() string { return fmt.Sprintf("refused with %d %s", r.Code, r.Reason) }

// Dial connects to the proxy itself.
func Dial(proxy string) (*net.TCPConn, error) { return dialBy(time.Now().Add(Timeout), proxy) }

func dialBy(deadline time.Time, proxy string) (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp", proxy, time.Until(deadline))
	if err != nil {
		return nil, err
	}
	tcp, _ := conn.(*net.TCPConn)
	return tcp, conn.SetDeadline(deadline)
}

// Open asks the proxy for a stream to target. For Forward it only connects.
func Open(front Front, proxy, target string) (*net.TCPConn, error) {
	return OpenBy(time.Now().Add(Timeout), front, proxy, target)
}

// OpenBy is Open with a deadline, which stays on the connection.
func OpenBy(deadline time.Time, front Front, proxy, target string) (*net.TCPConn, error) {
	conn, err := dialBy(deadline, proxy)
	if err != nil || front == Forward {
		return conn, err
	}
	if front == SOCKS5 {
		if _, err = io.WriteString(conn, SOCKSGreeting); err == nil {
			err = ReadMethod(conn)
		}
	}
	if err == nil {
		_, err = io.WriteString(conn, Request(front, target))
	}
	if err == nil {
		err = ReadAnswer(front, conn)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// SOCKSGreeting offers "no authentication".
const SOCKSGreeting = "\x05\x01\x00"

// Request encodes the request for a stream.
func Request(front Front, target string) string {
	if front == Connect {
		return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
	}
	host, portText, _ := net.SplitHostPort(target)
	port, _ := strconv.ParseUint(portText, 10, 16)
	request := []byte{5, 1, 0}
	switch addr, err := netip.ParseAddr(host); {
	case err != nil:
		request = append(append(request, 3, byte(len(host))), host...)
	case addr.Is4():
		request = append(append(request, 1), addr.AsSlice()...)
	default:
		request = append(append(request, 4), addr.AsSlice()...)
	}
	return string(binary.BigEndian.AppendUint16(request, uint16(port)))
}

// ReadMethod reads a SOCKS5 method selection.
func ReadMethod(r io.Reader) error {
	var method [2]byte
	if _, err := io.ReadFull(r, method[:]); err != nil {
		return fmt.Errorf("no SOCKS5 method selection: %w", err)
	}
	if method != [2]byte{5, 0} {
		return &Refusal{int(method[1]), "(SOCKS5 method)"}
	}
	return nil
}

// ReadAnswer reads the answer to a Request.
func ReadAnswer(front Front, conn *net.TCPConn) error {
	if front == SOCKS5 {
		return readSOCKSReply(conn)
	}
	head, err := readHead(conn)
	if err != nil {
		return fmt.Errorf("no answer to CONNECT: %w", err)
	}
	resp, err := http.ReadResponse(bufio.NewReaderSize(bytes.NewReader(head), len(head)), &http.Request{Method: http.MethodHead})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return &Refusal{resp.StatusCode, resp.Status[min(4, len(resp.Status)):]}
	}
	return nil
}

// readHead peeks before it reads. A byte at a time would take nothing extra
// either, but would add forty system calls to each measured connection.
func readHead(conn *net.TCPConn) (head []byte, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	for buf := make([]byte, 512); !bytes.HasSuffix(head, []byte("\r\n\r\n")); {
		if len(head) > 64<<10 {
			return nil, errors.New("its head does not end")
		}
		var n int
		var peekErr error
		if err := raw.Read(func(fd uintptr) bool {
			n, _, peekErr = syscall.Recvfrom(int(fd), buf, syscall.MSG_PEEK)
			return !errors.Is(peekErr, syscall.EAGAIN)
		}); err != nil || peekErr != nil || n == 0 {
			return nil, cmp.Or(err, peekErr, io.EOF)
		}
		if end := bytes.Index(append(head, buf[:n]...), []byte("\r\n\r\n")); end >= 0 {
			n = end + 4 - len(head)
		}
		if _, err := io.ReadFull(conn, buf[:n]); err != nil {
			return nil, err
		}
		head = append(head, buf[:n]...)
	}
	return head, nil
}

func readSOCKSReply(r io.Reader) error {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return fmt.Errorf("no SOCKS5 reply: %w", err)
	}
	rest, ok := map[byte]int{1: 3 + 2, 3: int(head[4]) + 2, 4: 15 + 2}[head[3]]
	if head[0] != 5 || head[2] != 0 || !ok {
		return fmt.Errorf("a malformed SOCKS5 reply: % x", head)
	}
	if _, err := io.ReadFull(r, make([]byte, rest)); err != nil {
		return fmt.Errorf("a short SOCKS5 reply: %w", err)
	}
	if head[1] != 0 {
		return &Refusal{int(head[1]), "(SOCKS5 reply)"}
	}
	return nil
}

// Protocol is what a client speaks on a stream.
type Protocol string

// The protocols.
const (
	HTTP     Protocol = "http"
	HTTPS    Protocol = "https"
	LDAP     Protocol = "ldap"
	LDAPS    Protocol = "ldaps"
	StartTLS Protocol = "starttls"
	Echo     Protocol = "echo"
)

// Visit is one exchange with an origin, which the journal will list under Token.
type Visit struct {
	Protocol Protocol
	Target   string
	Token    string
	Roots    *x509.CertPool
	ALPN     []string
	// Timeout replaces the package's.
	Timeout time.Duration
}

// Through runs the visit by way of a proxy.
func (v Visit) Through(front Front, proxy string) error {
	conn, err := OpenBy(time.Now().Add(cmp.Or(v.Timeout, Timeout)), front, proxy, v.Target)
	if err != nil {
		return err
	}
	defer conn.Close()
	if front == Forward {
		return v.get(conn, "http://"+v.Target+"/")
	}
	return v.On(conn)
}

// On runs the visit on an open stream.
func (v Visit) On(conn net.Conn) error {
	host, _, _ := net.SplitHostPort(v.Target)
	secure := &tls.Config{ServerName: host, RootCAs: v.Roots, NextProtos: v.ALPN}
	if v.Protocol == HTTPS || v.Protocol == LDAPS {
		conn = tls.Client(conn, secure)
	}
	switch v.Protocol {
	case HTTP, HTTPS:
		return v.get(conn, "/")
	case Echo:
		return Exchange(conn, "echo "+v.Token+"\n", "echo "+v.Token+"\n")
	}
	directory := ldap.NewConn(conn, v.Protocol == LDAPS)
	directory.Start()
	defer directory.Close()
	if v.Protocol == StartTLS {
		if err := directory.StartTLS(secure); err != nil {
			return err
		}
	}
	return directory.Bind("cn="+v.Token, "password")
}

func (v Visit) get(conn net.Conn, uri string) error {
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n%s: %s\r\n\r\n", uri, v.Target, lab.TokenField, v.Token); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return &Refusal{resp.StatusCode, resp.Status[min(4, len(resp.Status)):]}
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

// Exchange sends text, if any, and requires want as the next bytes.
func Exchange(conn net.Conn, text, want string) error {
	if text != "" {
		if _, err := io.WriteString(conn, text); err != nil {
			return err
		}
	}
	got := make([]byte, len(want))
	n, err := io.ReadFull(conn, got)
	if err != nil {
		return fmt.Errorf("got %.80q, then: %w", got[:n], err)
	}
	if string(got) != want {
		return fmt.Errorf("got %.80q", got)
	}
	return nil
}
