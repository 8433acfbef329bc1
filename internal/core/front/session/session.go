// Package session is what all front ends do with a client's connection: read
// its request, keep its record, and end it by a refusal or a relay.
package session

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/httphead"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/relay"
)

// Config is the same for all the sessions of a server, or of the library.
type Config struct {
	Policy   policy.Source
	Recorder *record.Recorder
	// Draining ends when idle connections are to be closed.
	Draining                       context.Context
	MaxHeaderBytes                 int
	HandshakeTimeout, StallTimeout time.Duration
}

// Session is one client connection. One goroutine at a time owns it, and ends
// it with exactly one of Close, Reset, Refuse, Fail and Relay.
type Session struct {
	*Config
	Client *relay.Client
	Front  record.Front
	// Who is the client in its records.
	Who record.Client

	ended   func(*Session)
	current atomic.Pointer[record.Record]
}

// New starts a session, which releases place. ended, if set, is called after its last record is written.
func New(config *Config, conn net.Conn, place *memory.Place, ended func(*Session)) *Session {
	return &Session{Config: config, Client: relay.NewClient(conn, place, config.StallTimeout), Front: record.HTTP, ended: ended}
}

// Begin starts the record of a stream or request.
func (s *Session) Begin() *record.Record {
	rec := s.Recorder.Begin(s.Front, s.Who)
	s.current.Store(rec)
	return rec
}

// Current returns the record in progress, or nil. Any goroutine may call it.
func (s *Session) Current() *record.Record { return s.current.Load() }

// EndRecord ends the record in progress, or makes one for a request that never got so far.
func (s *Session) EndRecord(failure *fault.Error) {
	rec := s.current.Swap(nil)
	if rec == nil {
		rec = s.Recorder.Begin(s.Front, s.Who)
	}
	_ = rec.End(s.Client.Blame(failure))
}

func (s *Session) end() {
	s.Client.Place().Release()
	if s.ended != nil {
		s.ended(s)
	}
}

// Close ends the session in good order.
func (s *Session) Close() {
	_ = s.Client.Close()
	s.end()
}

// Reset ends the session so that the client sees an error.
func (s *Session) Reset() {
	s.Client.Reset()
	s.end()
}

// Refuse ends the session after a last message, which may be empty.
func (s *Session) Refuse(message []byte) {
	s.Client.Refuse(message)
	s.end()
}

// Fail records a failure and ends the session. With no answer to give, it resets the client.
func (s *Session) Fail(failure *fault.Error, answer []byte) {
	s.EndRecord(failure)
	if answer == nil {
		s.Reset()
	} else {
		s.Refuse(answer)
	}
}

// Relay hands the client and far over. The session and its record end with the stream.
func (s *Session) Relay(far path.Conn) {
	s.Client.Discard(0) // frees the handshake's buffer if nothing is left in it
	relay.Start(s.Client, far, observer{s.Current(), s})
}

type observer struct {
	*record.Record
	session *Session
}

func (o observer) Ended(failure *fault.Error) {
	o.session.EndRecord(failure)
	o.session.end()
}

// Await reads until done has seen enough of the pending bytes.
func (s *Session) Await(done func(pending []byte) bool) *fault.Error {
	for !done(s.Client.Pending) {
		if len(s.Client.Pending) >= s.MaxHeaderBytes {
			return s.incomplete(httphead.ErrTooLong)
		}
		if err := s.Client.Fill(); err != nil {
			return s.incomplete(err)
		}
	}
	return nil
}

// AwaitHead reads until a request's whole head is pending.
func (s *Session) AwaitHead() (httphead.Head, *fault.Error) {
	head, err := httphead.Await(&s.Client.Prefixed, s.MaxHeaderBytes)
	if err != nil {
		return "", s.incomplete(err)
	}
	return head, nil
}

func (s *Session) incomplete(err error) *fault.Error {
	switch {
	case errors.Is(err, httphead.ErrTooLong):
		return fault.Newf(fault.Client, fault.TooLarge, "the limit is %d bytes", s.MaxHeaderBytes)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fault.Newf(fault.Client, fault.Timeout, "the request did not arrive in time")
	}
	return fault.Newf(fault.Client, fault.Canceled, "the client left before its request was complete")
}
