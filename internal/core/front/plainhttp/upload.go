package plainhttp

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/relay"
)

var errUploadStopped = fault.Newf(fault.Kegress, fault.Timeout, "an upload made no progress for %s after its reply", idleTimeout)

func (x *exchange) sendBody() {
	defer close(x.uploaded)
	body := &requestBody{body: x.request.Body, rec: x.rec}
	_, err := sock.Copy(x.upload, body)
	switch {
	case errors.Is(body.err, os.ErrDeadlineExceeded): // stopUpload
		return
	case body.err != nil:
		x.cancel(fault.Newf(fault.Client, fault.Canceled, "the request's body was cut or malformed"))
		return
	case err == nil:
		x.whole = x.upload.finish(x.request.Trailer) == nil
	}
	x.uploadEnd = time.Now()
	x.upload.unread()
	x.watchClient()
}

// requestBody counts an upload, and tells its failure from the far end's.
type requestBody struct {
	body io.Reader
	rec  *record.Record
	err  error
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.rec.Sent(p[:n])
	b.err = sock.IgnoreEOF(err)
	return n, err
}

func (x *exchange) uploading() bool { return x.uploaded != nil && !deadline.IsClosed(x.uploaded) }

// stopUpload leaves the client to the caller alone. It closes the upstream if the upload is not over.
func (x *exchange) stopUpload() {
	if x.uploading() {
		_ = x.upstream.Close()
		_ = x.conn.Client.SetReadDeadline(deadline.Past)
		<-x.uploaded
	}
	x.unwatch()
}

// awaitUpload lets an upload go on behind an early reply, for as long as both
// ends care to. It fails only if kegress has cut it.
func (x *exchange) awaitUpload() *fault.Error {
	client := x.conn.Client
	for x.uploading() && !deadline.IsClosed(x.upstream.closed) {
		sent := x.rec.Snapshot().Sent
		select {
		case <-x.uploaded:
		case <-x.upstream.closed:
		case <-client.Context().Done():
		case <-time.After(idleTimeout):
			if x.rec.Snapshot().Sent == sent {
				client.Abort(errUploadStopped)
			}
		}
		if client.Context().Err() != nil {
			return client.Blame(relay.ErrClientGone)
		}
	}
	return nil
}
