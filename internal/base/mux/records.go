package mux

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// A stream's bytes are records. yamux alone could not tell a half-close from a
// close, and its reset drops what the peer has yet to read, such as a 413.
//
//	KIND(1) LENGTH(2) BODY
const (
	recordOpen    = 1 // the sidecar's first: "host:port"
	recordOpened  = 2 // the gateway's first, if it has connected: empty
	recordRefused = 3 // if it has not: a Cause, and text
	recordData    = 4
	recordEnd     = 5 // a half-close: empty
	recordCut     = 6 // the target's connection broke: empty

	recordHeader = 3
	// maxData fills a frame, and maxText bounds any other record.
	maxData = frameSize - len(header{}) - recordHeader
	maxText = 1024
)

// Cause is why the gateway has not connected. An unknown one counts as Unreachable.
type Cause byte

// The causes.
const (
	Unreachable Cause = iota
	Refused
	NoSuchHost
	Timeout
	// Busy and Draining are the gateway's own state. The sidecar goes another way.
	Busy
	Draining
)

// Refusal is the gateway's answer that it has not connected.
type Refusal struct {
	Cause Cause
	Text  string
}

// Error quotes the text, since the gateway is the tenant's.
func (r *Refusal) Error() string { return fmt.Sprintf("the gateway says %.200q", r.Text) }

func appendRecord(b []byte, kind byte, body []byte) []byte {
	return append(binary.BigEndian.AppendUint16(append(b, kind), uint16(len(body))), body...)
}

// readHeader reads the next record's. It can be called again after a timeout.
func (s *Stream) readHeader() (kind byte, length int, err error) {
	for s.headerRead < recordHeader {
		n, err := s.readRaw(s.header[s.headerRead:])
		if s.headerRead += n; n == 0 && err != nil {
			if errors.Is(err, io.EOF) && s.headerRead > 0 {
				err = io.ErrUnexpectedEOF
			}
			return 0, 0, err
		}
	}
	s.headerRead = 0
	return s.header[0], int(binary.BigEndian.Uint16(s.header[1:])), nil
}

// readText reads a whole record that is not data.
func (s *Stream) readText() (kind byte, body []byte, err error) {
	kind, length, err := s.readHeader()
	if err == nil && length > maxText {
		return 0, nil, fmt.Errorf("%w: a first record of %d bytes", ErrProtocol, length)
	}
	body = make([]byte, length)
	for have := 0; have < length && err == nil; {
		var n int
		n, err = s.readRaw(body[have:])
		have += n
	}
	return kind, body, s.explain(err)
}

func (s *Stream) writeText(kind byte, body []byte) error {
	_, err := s.mux.Write(appendRecord(nil, kind, body[:min(len(body), maxText)]))
	return s.explain(err)
}

// request is the sidecar's side of a stream's start.
func (s *Stream) request(address string) error {
	_ = s.writeText(recordOpen, []byte(address)) // a refusal may have come first; the read tells
	switch kind, body, err := s.readText(); {
	case err != nil:
		return err
	case kind == recordRefused && len(body) > 0:
		return &Refusal{Cause(body[0]), string(body[1:])}
	case kind != recordOpened:
		return fmt.Errorf("%w: a record of kind %d in place of an answer", ErrProtocol, kind)
	}
	return nil
}

// Request reads the address that the sidecar asks for, unchecked.
func (s *Stream) Request(timeout time.Duration) (string, error) {
	_ = s.SetReadDeadline(time.Now().Add(timeout))
	defer func() { _ = s.SetReadDeadline(time.Time{}) }()
	kind, body, err := s.readText()
	if err == nil && kind != recordOpen {
		err = fmt.Errorf("%w: a record of kind %d in place of a request", ErrProtocol, kind)
	}
	return string(body), err
}

// Grant answers that the gateway has connected.
func (s *Stream) Grant() error { return s.writeText(recordOpened, nil) }

// Refuse answers that it has not, and closes the stream.
func (s *Stream) Refuse(r Refusal) {
	_ = s.writeText(recordRefused, append([]byte{byte(r.Cause)}, r.Text...))
	_ = s.Close()
}
