// Package library is the front end for Go callers: Dial and RoundTrip.
package library

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/front/plainhttp"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/front/stream"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/relay"
	"github.com/kegress/kegress/internal/core/route"
)

// Front serves one dialer's callers.
type Front struct {
	session.Config
	// Export turns a failure into the error that callers are given.
	Export func(*fault.Error) error
}

// Dial opens a stream. invalid, if set, is why its target could not be read.
func (f *Front) Dial(ctx context.Context, to target.Target, class route.Class, invalid error) (net.Conn, error) {
	rec := f.Recorder.Begin(record.Library, record.Client{})
	if invalid != nil {
		return nil, f.Export(rec.End(fault.New(fault.Client, fault.BadRequest, invalid)))
	}
	conn, failure := f.dial(ctx, to, class, rec)
	if failure != nil {
		return nil, f.Export(rec.End(failure))
	}
	return conn, nil
}

func (f *Front) dial(ctx context.Context, to target.Target, class route.Class, rec *record.Record) (net.Conn, *fault.Error) {
	p, failure := f.Policy()
	if failure != nil {
		return nil, failure
	}
	plan, failure := p.Plan(ctx, to, class, rec)
	if failure != nil {
		return nil, failure
	}
	perRequest := plan.Proxy() != nil
	far, failure := plan.Dial(ctx, path.Request{ToProxy: perRequest})
	switch {
	case failure != nil:
		return nil, failure
	case perRequest:
		rec.Drop() // each request has its own
		near, served := pipe.New()
		s := session.New(&f.Config, served, nil, nil)
		s.Front = record.Library
		requests := &plainhttp.Stream{Policy: p, Target: to, Dialled: far, Key: plan.Key()}
		go stream.ByFirstBytes(s, stream.Request{Request: path.Request{Target: to}, Class: route.HTTP}, true, requests)
		return struct{ net.Conn }{near}, nil
	}
	conn := &recordedConn{Conn: far.Conn, far: far, front: f, rec: rec}
	if far.Info().HalfClose {
		return halfCloser{conn}, nil
	}
	return conn, nil
}

// recordedConn is a caller's stream. Its record ends with Close.
type recordedConn struct {
	net.Conn
	far     path.Conn
	front   *Front
	rec     *record.Record
	failure atomic.Pointer[fault.Error]
}

// halfCloser keeps CloseWrite on the paths that have it.
type halfCloser struct{ *recordedConn }

func (c halfCloser) CloseWrite() error {
	if !sock.CloseWrite(c.Conn) {
		return net.ErrClosed
	}
	return nil
}

func (c *recordedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.rec.Received(n)
	return n, c.note(err)
}

func (c *recordedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.rec.Sent(p[:n])
	if _, lateDial := errors.AsType[*fault.Error](err); lateDial || err != nil && len(p) > relay.LastWords {
		err = c.note(err)
	}
	return n, err
}

// note keeps a failure for the record. A dial's, which can come this late, is the caller's to see as such.
func (c *recordedConn) note(err error) error {
	if failure, lateDial := errors.AsType[*fault.Error](err); lateDial {
		c.failure.CompareAndSwap(nil, failure)
		return c.front.Export(failure)
	}
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
		c.failure.CompareAndSwap(nil, fault.New(c.far.Info().Hop, fault.Broken, err))
	}
	return err
}

// Confirm waits until the dial is known to have succeeded or failed, or ctx ends.
func (c *recordedConn) Confirm(ctx context.Context) error { return c.note(dial.Wait(ctx, c.Conn)) }

func (c *recordedConn) Close() error {
	if c.far.Info().State == dial.Failed {
		_ = c.Confirm(context.Background()) // for the record, if the caller never asked
	}
	_ = c.rec.End(c.failure.Load())
	return c.Conn.Close()
}
