package lab

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"
)

// invalidPortAddress is no target: see portTooHigh.
const invalidPortAddress = "127.0.0.1:99999"

// Connect sends a CONNECT to a server in http-connect mode and reads nothing.
// The caller closes the connection, whose deadline is 15 s away.
func (t *Tunnel) Connect(target string) (conn net.Conn, err error) {
	dialer := &net.Dialer{Timeout: 15 * time.Second}
	if t.UDS != "" {
		conn, err = dialer.Dial("unix", t.UDS)
	} else {
		conn, err = tls.DialWithDialer(dialer, "tcp", t.Address, t.lab.TunnelTLS())
	}
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(dialer.Timeout))
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// answersEarly asks for a dial that cannot succeed, and sees whether the server says 200.
func (t *Tunnel) answersEarly() (bool, error) {
	conn, err := t.Connect(invalidPortAddress)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	status, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return false, fmt.Errorf("the Konnectivity server's answer to a CONNECT: %w", err)
	}
	return strings.HasPrefix(status, "HTTP/1.1 200"), nil
}
